// How a Worker's cron triggers, alarms and queues stand.

import { count, millis, when } from "./format";
import { Show, useLoad } from "./load";
import { Table } from "./parts";

interface Cron {
  cron: string;
  last?: { scheduled: string; late_ms: number; outcome: string };
  next: string;
  next_late_ms: number;
  under_way: number;
}

interface Work {
  crons: Cron[];
  next_alarm?: string;
  alarm_late_ms: number;
  queues: { name: string; paused?: boolean; late_ms: number }[];
}

/** Work that waits for less is only on its way, and an alarm that has run may stay listed for about half as long. */
const noticedMs = 10_000;

const Lateness = ({ ms }: { ms: number }) => (ms < noticedMs ? "on time" : <span class="bad">{millis(ms)} late</span>);

const lastTick = ({ last }: Cron) =>
  last ? (
    <>
      {when(last.scheduled)}, <Lateness ms={last.late_ms} />
    </>
  ) : (
    "none yet"
  );

const nextTick = ({ next, next_late_ms }: Cron) =>
  Date.parse(next) > 0 ? (
    <>
      {when(next)}, <Lateness ms={next_late_ms} />
    </>
  ) : (
    "never"
  );

export function Background({ api }: { api: string }) {
  const work = useLoad<Work>(`${api}/background`, 5000);
  return (
    <Show from={work}>
      {({ crons, next_alarm, alarm_late_ms, queues }) => (
        <>
          <h2>Cron triggers</h2>
          <Table
            rows={crons}
            id={({ cron }) => cron}
            empty="It has none."
            columns={{
              Cron: ({ cron }) => <code>{cron}</code>,
              "Last tick": lastTick,
              Outcome: ({ last }) => last && <span class={last.outcome === "ok" ? "" : "bad"}>{last.outcome}</span>,
              "Next tick": nextTick,
              "Under way": ({ under_way }) => count(under_way),
            }}
          />
          <h2>Alarms</h2>
          <p class="empty">
            {next_alarm ? (
              <>
                The first is due at {when(next_alarm)}, and is <Lateness ms={alarm_late_ms} />.
              </>
            ) : (
              "None of its objects or Workflows has one."
            )}
          </p>
          <h2>Queues that it consumes</h2>
          <Table
            rows={queues}
            id={({ name }) => name}
            empty="There are none."
            columns={{
              Queue: ({ name }) => name,
              "Next batch": (queue) =>
                queue.paused ? <span class="bad">paused</span> : <Lateness ms={queue.late_ms} />,
            }}
          />
        </>
      )}
    </Show>
  );
}
