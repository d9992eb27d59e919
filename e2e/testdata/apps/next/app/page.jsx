import { getCloudflareContext } from "@opennextjs/cloudflare";
import { redirect } from "next/navigation";
import { Wake } from "./wake.jsx";

export const dynamic = "force-dynamic";

async function save(form) {
  "use server";
  await getCloudflareContext().env.NOTES.put("note", form.get("note"));
  redirect("/?saved");
}

export default async function Home() {
  const { env, cf } = getCloudflareContext();
  return (
    <>
      <p>{`note: ${await env.NOTES.get("note")}, country: ${cf.country}`}</p>
      <form action={save}>
        <input name="note" />
        <button type="submit">Save</button>
      </form>
      <Wake />
    </>
  );
}
