// Supplies env.AI from a server that speaks OpenAI's API, such as llama.cpp, Ollama or vLLM.
// It answers env.AI.run() for chat, streamed chat and embeddings. See docs/bindings.md.

interface Env {
  BASE_URL: string;
  API_KEY?: string;
  /** The server's name for each of Cloudflare's. Any other gets one of the two below. */
  MODELS: Record<string, string>;
  CHAT_MODEL: string;
  EMBEDDING_MODEL: string;
}

/** Who calls. Hearth sets this, so it can be trusted for billing and limits. */
interface Caller {
  account: string;
}

interface Tool {
  function?: object;
}

interface Inputs {
  [option: string]: unknown;
  text?: string | string[];
  prompt?: string;
  messages?: object[];
  tools?: Tool[];
  stream?: boolean;
}

interface ChatMessage {
  content?: string | null;
  tool_calls?: { function: { name: string; arguments: string } }[];
}

interface Completion {
  choices: { message?: ChatMessage; delta?: ChatMessage }[];
  usage?: object;
}

/** These mean the same in both APIs. */
const sharedOptions = [
  "stream",
  "max_tokens",
  "temperature",
  "top_p",
  "seed",
  "frequency_penalty",
  "presence_penalty",
  "response_format",
];

/** A failure, which the binding throws with these words. */
function failure(status: number, description: string): Response {
  return Response.json({ internalCode: status, name: "InferenceUpstreamError", description }, { status });
}

/** Rewrites the server's events as those of Workers AI. */
function asWorkersAIEvents(): TransformStream<string, string> {
  let unfinished = "";
  return new TransformStream({
    transform(text, out) {
      const lines = (unfinished + text).split("\n");
      unfinished = lines.pop() ?? "";
      for (const line of lines.filter((line) => line.startsWith("data:"))) {
        const data = line.slice("data:".length).trim();
        if (data === "[DONE]") {
          out.enqueue("data: [DONE]\n\n");
          continue;
        }
        const { choices, usage }: Completion = JSON.parse(data);
        const { content, tool_calls } = choices[0]?.delta ?? {};
        out.enqueue(`data: ${JSON.stringify({ response: content ?? "", tool_calls, usage })}\n\n`);
      }
    },
  });
}

function chatRequest(inputs: Inputs): object {
  return {
    ...Object.fromEntries(sharedOptions.map((name) => [name, inputs[name]])),
    messages: inputs.messages ?? [{ role: "user", content: inputs.prompt }],
    // Workers AI also takes a function without OpenAI's wrapping.
    tools: inputs.tools?.map((tool) => (tool.function ? tool : { type: "function", function: tool })),
  };
}

async function chatResponse(answer: Response, streamed?: boolean): Promise<Response> {
  if (streamed) {
    const events = answer.body?.pipeThrough(new TextDecoderStream()).pipeThrough(asWorkersAIEvents());
    return new Response(events?.pipeThrough(new TextEncoderStream()), {
      headers: { "Content-Type": "text/event-stream" },
    });
  }
  const { choices, usage } = await answer.json<Completion>();
  const { content, tool_calls = [] } = choices[0].message ?? {};
  const calls = tool_calls.map((call) => ({
    name: call.function.name,
    arguments: JSON.parse(call.function.arguments),
  }));
  return Response.json({ response: content ?? "", tool_calls: calls, usage });
}

async function embeddingResponse(answer: Response): Promise<Response> {
  const { data } = await answer.json<{ data: { embedding: number[] }[] }>();
  const vectors = data.map((item) => item.embedding);
  return Response.json({ shape: [vectors.length, vectors[0]?.length ?? 0], data: vectors });
}

export default {
  async fetch(request, env, ctx) {
    const { account } = ctx.props as Partial<Caller>;
    if (!account) return failure(403, "This Worker answers only through an AI binding.");
    const asked = request.headers.get("Cf-Consn-Model-Id");
    if (!asked || request.headers.get("Content-Type") !== "application/json") {
      return failure(400, "This cluster's AI binding has only run(), with inputs that are JSON.");
    }
    const { inputs } = await request.json<{ inputs: Inputs }>();
    const isChat = inputs.messages !== undefined || inputs.prompt !== undefined;
    if (!isChat && inputs.text === undefined) {
      return failure(400, "Give messages or a prompt for chat, or text for embeddings.");
    }
    const fallback = isChat ? env.CHAT_MODEL : env.EMBEDDING_MODEL;
    const answer = await fetch(`${env.BASE_URL}/${isChat ? "chat/completions" : "embeddings"}`, {
      method: "POST",
      headers: { "Content-Type": "application/json", ...(env.API_KEY && { Authorization: `Bearer ${env.API_KEY}` }) },
      body: JSON.stringify({
        ...(isChat ? chatRequest(inputs) : { input: [inputs.text].flat() }),
        model: Object.hasOwn(env.MODELS, asked) ? env.MODELS[asked] : fallback,
        user: account,
      }),
    });
    if (!answer.ok) {
      // The server's own words may quote the key.
      console.error(answer.status, await answer.text());
      return failure(answer.status, `The model's server answered ${answer.status}.`);
    }
    return isChat ? chatResponse(answer, inputs.stream) : embeddingResponse(answer);
  },
} satisfies ExportedHandler<Env>;
