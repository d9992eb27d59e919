import { env } from "cloudflare:workers";
import { Form } from "react-router";
import { Wake } from "./wake.jsx";

export async function loader({ request }) {
  return { note: await env.NOTES.get("note"), country: request.headers.get("cf-ipcountry") };
}

export async function action({ request }) {
  await env.NOTES.put("note", (await request.formData()).get("note"));
}

export default function Home({ loaderData: { note, country } }) {
  return (
    <>
      <p>{`note: ${note}, country: ${country}`}</p>
      <Form method="post">
        <input name="note" />
        <button type="submit">Save</button>
      </Form>
      <Wake />
    </>
  );
}
