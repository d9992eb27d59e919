package e2e

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

// example is wrangler in a copy of an example, since it builds and writes there.
func example(t *testing.T, n *testbed.Node, name string) testbed.Command {
	dir := filepath.Join(t.TempDir(), name)
	must(t, os.CopyFS(dir, os.DirFS(testbed.Root("examples", name))))
	must(t, os.Symlink(testbed.Root("examples", "node_modules"), filepath.Join(dir, "node_modules")))
	return testbed.Wrangler(t, n.API, dir)
}

func TestTheChatAndTheGuestbook(t *testing.T) {
	t.Parallel()
	onEachStore(t, func(t *testing.T, c *testbed.Cluster) {
		t.Parallel()
		guestbook := example(t, c.Nodes[1], "guestbook")
		contains(t, guestbook.Run("deploy"), "schedule: * * * * *", "Consumer for guestbook")
		guestbook.Run("d1", "migrations", "apply", "guestbook", "--remote")
		for i, n := range c.Nodes {
			page := n.Get("guestbook/any/page", "Sec-Fetch-Mode", "navigate").Body
			script := n.Get("guestbook" + regexp.MustCompile(`/assets/[^"]+\.js`).FindString(page))
			contains(t, script.Body+script.Header.Get("Cache-Control"), "/api/entries", "immutable")
			equal(t, "a new entry", n.Do(http.MethodPost, "guestbook/api/entries", strings.NewReader("from "+n.Name)).Body, fmt.Sprintf(`{"id":%d}`, i+1))
		}

		example(t, c.Nodes[2], "chat").Run("deploy")
		var sockets []*websocket.Conn
		hears := func(socket *websocket.Conn, want string) {
			t.Helper()
			_, said, err := socket.Read(context.Background())
			must(t, err)
			equal(t, "a message", string(said), want)
		}
		for i, n := range c.Nodes {
			contains(t, n.Get("chat/").Body, "<h1>Chat</h1>")
			sockets = append(sockets, openSocket(t, n, "chat", "/rooms/lobby"))
			for _, earlier := range c.Nodes[:i] {
				hears(sockets[i], earlier.Name)
			}
			must(t, sockets[i].Write(t.Context(), websocket.MessageText, []byte(n.Name)))
			for _, socket := range sockets {
				hears(socket, n.Name)
			}
		}

		eventually(t, "the queue and the cron trigger have run", func() bool {
			return c.Nodes[0].Get("guestbook/api/archive/3").Status == http.StatusOK && strings.Contains(guestbook.Run("kv", "key", "list", "--binding", "STATS", "--remote"), "entries")
		})
		for i, n := range c.Nodes {
			contains(t, n.Get("guestbook/api/entries").Body, "from n1", "from n2", "from n3")
			contains(t, n.Get("guestbook/api/stats").Body, `"count":`)
			n.Expect(fmt.Sprint("guestbook/api/archive/", i+1), "from "+n.Name)
		}
	})
}

func TestAWebSocketOutlivesItsObjectsMemory(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t, "--sleep-after", "1s").Grow(2)
	c.Deploy("room", `export class Room {
			constructor(ctx) { this.ctx = ctx; this.born = crypto.randomUUID() }
			fetch() { const [client, server] = Object.values(new WebSocketPair()); this.ctx.acceptWebSocket(server); return new Response(null, { status: 101, webSocket: client }) }
			webSocketMessage(socket) { socket.send(this.born) }
		}
		export default { fetch: (request, env) => env.ROOMS.getByName("a").fetch(request) }`,
		"migrations", object{"new_tag": "v1", "new_classes": []string{"Room"}},
		"bindings", bindings(object{"type": "durable_object_namespace", "name": "ROOMS", "class_name": "Room"}))
	socket := openSocket(t, c.Nodes[0], "room", "/")
	first, err := exchange(socket, "who")
	must(t, err)
	eventually(t, "the object has hibernated and woken", func() bool {
		time.Sleep(11 * time.Second)
		now, err := exchange(socket, "who")
		must(t, err)
		return now != first
	})
}
