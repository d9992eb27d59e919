import module from "./fibonacci.wasm";

const fibonacci = new WebAssembly.Instance(module).exports.fibonacci as (n: number) => bigint;

export default {
  fetch(request) {
    const n = Number(new URL(request.url).searchParams.get("n") ?? 10);
    if (!Number.isInteger(n) || n < 0 || n > 92) {
      return new Response("n must be a whole number from 0 to 92\n", { status: 400 });
    }
    return new Response(`fibonacci(${n}) = ${fibonacci(n)}\n`);
  },
} satisfies ExportedHandler;
