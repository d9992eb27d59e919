package e2e

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

type pulledMessage struct {
	Body     string
	Attempts int
	Metadata map[string]string
	LeaseID  string `json:"lease_id"`
}

func TestAPullConsumer(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t).Grow(2)
	n := c.Nodes[0]
	w := project(t, n, "none", "")
	w.Run("queues", "create", "jobs")
	call := func(path string, in, out any) error {
		return c.Nodes[1].API.Call(t.Context(), http.MethodPost, "/accounts/{account}/queues/"+path, in, out)
	}
	pull := func(queue string, options object) []pulledMessage {
		var pulled struct{ Messages []pulledMessage }
		must(t, call(queue+"/messages/pull", options, &pulled))
		return pulled.Messages
	}
	contains(t, call("jobs/messages/pull", object{}, nil), "no pull consumer", "wrangler queues consumer http add jobs")
	w.Run("queues", "consumer", "http", "add", "jobs", "--message-retries", "1", "--dead-letter-queue", "dead")
	w.Run("queues", "consumer", "http", "add", "dead")
	contains(t, w.Run("queues", "info", "jobs"), "HTTP Pull Consumer")
	contains(t, call("jobs/messages/pull", object{"batch_size": 101}, nil), "batch_size")
	must(t, call("jobs/messages/batch", object{"messages": []object{
		{"body": "acknowledged", "content_type": "text"}, {"body": object{"retried": true}}, {"body": "forgotten", "content_type": "text"},
	}}, nil))

	first := pull("jobs", object{"batch_size": 2})
	equal(t, "a text", fmt.Sprint(first[0].Body, first[0].Attempts, first[0].Metadata), "acknowledged1 map[CF-Content-Type:text]")
	equal(t, "JSON", first[1].Body, base64.StdEncoding.EncodeToString([]byte(`{"retried":true}`)))
	// A lease outlasts the host that gave it.
	for _, node := range c.Nodes {
		node.Stop()
		node.Start()
	}
	equal(t, "what is not leased", len(pull("jobs", object{"visibility_timeout_ms": 200})), 1)
	var answer struct {
		AckCount, RetryCount int
		Warnings             map[string]string
	}
	must(t, call("jobs/messages/ack", object{
		"acks": []object{{"lease_id": first[0].LeaseID}, {"lease_id": "nonsense"}}, "retries": []object{{"lease_id": first[1].LeaseID}},
	}, &answer))
	equal(t, "the counts", fmt.Sprint(answer.AckCount, answer.RetryCount, len(answer.Warnings)), "1 1 1")

	var again []pulledMessage
	eventually(t, "the others come again", func() bool {
		again = append(again, pull("jobs", object{"visibility_timeout_ms": 200})...)
		return len(again) >= 2
	})
	equal(t, "their attempts", fmt.Sprint(len(again), again[0].Attempts, again[1].Attempts), "2 2 2")
	var dead []pulledMessage
	eventually(t, "they become dead letters", func() bool {
		dead = append(dead, pull("dead", object{})...)
		return len(dead) == 2
	})
	eventually(t, "the queue is empty", func() bool {
		count, _ := backlogOf(t, n)
		return count == 0
	})
	w.Run("queues", "consumer", "http", "remove", "jobs")
	contains(t, call("jobs/messages/pull", object{}, nil), "no pull consumer")
}

func TestMessagesAreKeptForTheRetentionPeriod(t *testing.T) {
	t.Parallel()
	n := testbed.NewCluster(t, "--sleep-after", "1s").Grow(1).Nodes[0]
	w := project(t, n, "none", "")
	w.Run("queues", "create", "jobs", "--message-retention-period-secs", "1209600")
	contains(t, n.API.Call(t.Context(), http.MethodPatch, "/accounts/{account}/queues/jobs",
		object{"settings": object{"message_retention_period": 59}}, nil), "message_retention_period", "60")
	sent := time.Now()
	inOwnAccount(t, n, http.MethodPost, "/queues/jobs/messages", object{"body": 1}, nil)
	w.Run("queues", "update", "jobs", "--message-retention-period-secs", "60")
	count, _ := backlogOf(t, n)
	equal(t, "the backlog at first", count, 1)
	time.Sleep(time.Until(sent.Add(55 * time.Second)))
	eventually(t, "the message is dropped", func() bool {
		count, _ = backlogOf(t, n)
		return count == 0
	})
	equal(t, "it was kept for a minute", time.Since(sent) >= time.Minute, true)
}
