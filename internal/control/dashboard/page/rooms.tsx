import { query } from "./api";
import { count } from "./format";
import { Show, useLoad } from "./load";
import { Heading, Pager, pageNumber, Search } from "./parts";
import { Plot, useHistory } from "./plot";
import { parameter } from "./router";
import type { Overview, Room } from "./types";

/** The counts of a room whose counter does not answer mean nothing. */
const isKnown = (room: Room) => room.status !== "unknown";

function RoomCard({ room }: { room: Room }) {
  const history = useHistory(room);
  const { estimated_total_active_users: active, estimated_queued_users: waiting } = room;
  const during = room.event_id ? " during an event" : "";
  return (
    <Plot
      title={room.name}
      summary={
        <>
          {isKnown(room) ? (
            `${count(active)} active of ${count(room.limit)}${during}, ${count(waiting)} waiting`
          ) : (
            <span class="bad">The visitors are unknown, as the room's counter does not answer.</span>
          )}
          <p>{`${room.where}: ${room.status.replace("_", " ")}`}</p>
          <p>{room.description}</p>
        </>
      }
      times={history.map(({ time }) => time)}
      series={{
        active: history.map(({ value }) => (isKnown(value) ? value.estimated_total_active_users : null)),
        waiting: history.map(({ value }) => (isKnown(value) ? value.estimated_queued_users : null)),
      }}
      format={count}
    />
  );
}

export function Rooms() {
  const search = parameter("search");
  const overview = useLoad<Overview>(
    `/hearth/v1/overview${query({ only: "rooms", search, page: pageNumber() })}`,
    2000,
  );
  return (
    <>
      <Heading title="Waiting rooms">
        <Search label="Find a room" />
      </Heading>
      <Show from={overview}>
        {({ rooms, room_count }) => (
          <>
            {rooms.length === 0 && (
              <p class="empty">{search ? "No room matches." : "There are none. Make one with: hearth room create"}</p>
            )}
            <Pager total={room_count} size={50} />
            <div class="cards">
              {rooms.map((room) => (
                <RoomCard key={room.id} room={room} />
              ))}
            </div>
          </>
        )}
      </Show>
    </>
  );
}
