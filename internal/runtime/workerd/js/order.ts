// Calls on one stub reach their object in the order in which they were made.
//
// Each call travels by itself, so that a node can hold it during a move, or send it to another host.
// A call could then overtake the call before it. So it is sent only once that call has ended, or the
// host has confirmed that the object has it. A stub whose calls are each awaited never has to ask.

import { NativePromise } from "./natives";

/** Asks whether a call has reached its object. */
export type HasArrived = (call: string) => Promise<boolean>;

/** The pauses between questions grow by a millisecond each, so these take ten seconds. The call is then taken as lost. */
const maxQuestions = 140;

const { random } = Math;
const ignore = () => {};

class Call {
  readonly id = random().toString(36).slice(2);
  isOver = false;
  /** Resolves just after the call was sent. */
  readonly sent: Promise<unknown>;
  readonly outcome: Promise<unknown>;
  readonly over: Promise<void>;

  constructor(send: (id: string) => Promise<unknown>, turn?: Promise<void>) {
    this.outcome = turn ? turn.then(() => send(this.id)) : send(this.id);
    this.sent = turn ? turn.then(ignore) : NativePromise.resolve();
    const end = () => {
      this.isOver = true;
    };
    this.over = this.outcome.then(end, end);
  }
}

export class Channel {
  readonly #hasArrived: HasArrived;
  readonly #pause: (milliseconds: number) => Promise<void>;
  #last?: Call;

  constructor(hasArrived: HasArrived, pause: (milliseconds: number) => Promise<void>) {
    this.#hasArrived = hasArrived;
    this.#pause = pause;
  }

  /** Says whether the next call would be sent later, and not at once. */
  get isBusy(): boolean {
    return this.#last?.isOver === false;
  }

  /** Runs send when it is the call's turn. send gets the ID by which the host will know the call, and must not throw. */
  add<T>(send: (id: string) => Promise<T>): { outcome: Promise<T>; over: Promise<void> } {
    const before = this.isBusy ? this.#last : undefined;
    this.#last = new Call(send, before && this.#awaitArrival(before));
    return { outcome: this.#last.outcome as Promise<T>, over: this.#last.over };
  }

  async #awaitArrival(call: Call): Promise<void> {
    await call.sent;
    for (let asked = 0; asked < maxQuestions && !call.isOver; asked++) {
      if (await this.#hasArrived(call.id).catch(() => false)) return;
      if (asked > 0) await NativePromise.race([call.over, this.#pause(asked)]);
    }
  }
}
