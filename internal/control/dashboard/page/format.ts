export const count = (n = 0) => n.toLocaleString("en", { maximumFractionDigits: n < 10 ? 1 : 0 });

export const percent = (share: number) => (Number.isFinite(share) ? `${Math.floor(share * 1000) / 10}%` : "–");

export function bytes(n = 0): string {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(n, 1)) / 10), units.length - 1);
  return `${count(n / 1024 ** power)} ${units[power]}`;
}

export const millis = (n = 0) => (n < 1000 ? `${count(n)} ms` : `${count(n / 1000)} s`);

export const when = (time: string | number) =>
  new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });
