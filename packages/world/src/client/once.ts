// A step with maxRetries = 0 runs at most once, so its start must be stored before its body runs.
// The contract does not tell a World of a step's retries. The SDK's registry of steps has them.

type Registry = Map<string, { maxRetries?: number }>;

/** The SDK finds a step under several paths, so only the function's name is compared. */
const functionOf = (stepName: string) => stepName.slice(stepName.lastIndexOf("//") + 1);

function* stepsThatRunOnce(): Generator<string> {
  const registry: Registry | undefined = Reflect.get(globalThis, Symbol.for("@workflow/core//registeredSteps"));
  for (const [name, step] of registry ?? []) if (step.maxRetries === 0) yield functionOf(name);
}

export const runsOnce = (stepName: unknown): boolean => [...stepsThatRunOnce()].includes(functionOf(String(stepName)));

/** By default, the SDK runs the first steps of a run without waiting for their starts to be answered. */
export function awaitStartsIfNeeded(): void {
  if (!stepsThatRunOnce().next().done) process.env.WORKFLOW_OPTIMISTIC_INLINE_START ??= "0";
}

/**
 * The SDK counts a step's starts only on some of its ways to recover one. On all of them, it fails a step whose
 * attempts are used up and which has an error, and does not run it. An attempt that was cut off has left no error.
 */
export function markCutOff(step: { stepName: string; attempt: number; error?: unknown } | undefined): void {
  if (step && step.attempt > 1 && runsOnce(step.stepName)) step.error ??= "The first attempt was cut off";
}
