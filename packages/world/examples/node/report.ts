import { getWritable, sleep } from "workflow";

async function measure(word: string): Promise<number> {
  "use step";
  const progress = getWritable<string>().getWriter();
  await progress.write(`Measured ${word}\n`);
  progress.releaseLock();
  return word.length;
}

async function finish(): Promise<void> {
  "use step";
  await getWritable().close();
}

export async function report(words: string[]): Promise<number> {
  "use workflow";
  const lengths = await Promise.all(words.map((word) => measure(word)));
  await sleep("1s");
  await finish();
  return lengths.reduce((sum, length) => sum + length, 0);
}
