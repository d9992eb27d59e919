import { useEffect, useState } from "react";

export function Wake() {
  const [state, setState] = useState("asleep");
  useEffect(() => setState("awake"), []);
  return (
    <button id="wake" type="button">
      {state}
    </button>
  );
}
