import { renderToReadableStream } from "react-dom/server";
import { ServerRouter } from "react-router";

export default async function render(request, status, headers, context) {
  headers.set("Content-Type", "text/html; charset=utf-8");
  const page = await renderToReadableStream(<ServerRouter context={context} url={request.url} />);
  return new Response(page, { status, headers });
}
