export default function About() {
  return <p>made at build time</p>;
}
