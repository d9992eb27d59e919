// The one way in which a page acts: once, visibly, and with the result beside the button.

import type { ComponentChildren } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { reasonOf } from "./api";

export interface Action<T> {
  isUnderWay?: boolean;
  result?: T;
  error?: string;
  /** Does nothing while earlier work is under way. */
  run(work: () => Promise<T>): void;
}

export function useAction<T>(): Action<T> {
  const [state, setState] = useState<Omit<Action<T>, "run">>({});
  // The state changes only at the next drawing, and a second click can come before that.
  const isBusy = useRef(false);
  const run = async (work: () => Promise<T>) => {
    if (isBusy.current) return;
    isBusy.current = true;
    setState({ isUnderWay: true });
    try {
      setState({ result: await work() });
    } catch (error) {
      setState({ error: reasonOf(error) });
    }
    isBusy.current = false;
  };
  return { ...state, run };
}

interface ButtonProps {
  onPress(): void;
  isUnderWay?: boolean;
  children: ComponentChildren;
}

/** Takes a double click, or a key that is held down, for one press. Its work may be over before the second. */
export function Button({ onPress, isUnderWay, children }: ButtonProps) {
  return (
    <button
      type="button"
      aria-disabled={isUnderWay}
      onClick={(event) => event.detail > 1 || isUnderWay || onPress()}
      onKeyDown={(event) => event.repeat && event.key === "Enter" && event.preventDefault()}
    >
      {children}
    </button>
  );
}

export function Outcome({ of, children }: { of: Action<unknown>; children?: ComponentChildren }) {
  return (
    <p class={of.error ? "bad notice" : "notice"} role="status">
      {of.isUnderWay ? "Under way…" : (of.error ?? children)}
    </p>
  );
}

interface DialogProps {
  label: string;
  onClose(): void;
  /** Keeps Escape from closing it. */
  isHeld?: boolean;
  children: ComponentChildren;
}

export function Dialog({ label, onClose, isHeld, children }: DialogProps) {
  const dialog = useRef<HTMLDialogElement>(null);
  useEffect(() => {
    const opener = document.activeElement as HTMLElement | null;
    dialog.current?.showModal();
    return () => void setTimeout(() => opener?.focus());
  }, []);
  return (
    <dialog ref={dialog} aria-label={label} onClose={() => (isHeld ? dialog.current?.showModal() : onClose())}>
      {children}
    </dialog>
  );
}

export interface Question {
  text: string;
  /** Runs once the user has confirmed, and says what has been done. */
  work(): Promise<string>;
}

/** Asks before an action, and stays open for its outcome. */
export function Confirm({ question, onClose }: { question: Question; onClose(): void }) {
  const action = useAction<string>();
  const isOver = Boolean(action.result ?? action.error);
  return (
    <Dialog label="Confirm" onClose={onClose} isHeld={action.isUnderWay}>
      <p>{question.text}</p>
      <Outcome of={action}>{action.result}</Outcome>
      <div class="bar">
        <Button onPress={onClose} isUnderWay={action.isUnderWay}>
          {isOver ? "Close" : "Cancel"}
        </Button>
        {!isOver && (
          <Button onPress={() => action.run(question.work)} isUnderWay={action.isUnderWay}>
            Confirm
          </Button>
        )}
      </div>
    </Dialog>
  );
}

/** Saves bytes as a file. Their type is one that no browser shows or runs. */
export function Download({
  name,
  get,
  label = "Download",
}: {
  name: string;
  get(): Promise<BlobPart>;
  label?: string;
}) {
  const action = useAction<void>();
  const save = async () => {
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob([await get()], { type: "application/octet-stream" }));
    link.download = name;
    link.click();
    URL.revokeObjectURL(link.href);
  };
  return (
    <>
      <Button onPress={() => action.run(save)} isUnderWay={action.isUnderWay}>
        {label}
      </Button>
      <Outcome of={action} />
    </>
  );
}
