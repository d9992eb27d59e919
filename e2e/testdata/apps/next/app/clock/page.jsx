export const revalidate = 1;

export default function Clock() {
  return <p>{`rendered at ${Date.now()}`}</p>;
}
