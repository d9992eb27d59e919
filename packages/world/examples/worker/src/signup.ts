import { createHook, sleep } from "workflow";

async function send(to: string, subject: string): Promise<string> {
  "use step";
  console.log(`Mail to ${to}: ${subject}`);
  return subject;
}

export async function signup(email: string): Promise<string> {
  "use workflow";
  const confirmation = createHook<{ name: string }>({ token: `confirm:${email}` });
  await send(email, "Please confirm your address");
  const confirmed = await Promise.race([confirmation, sleep("3 days")]);
  return confirmed ? send(email, `Welcome, ${confirmed.name}`) : "Never confirmed";
}
