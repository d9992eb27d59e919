package cfapi

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"net/http"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
)

// A pull consumer leases messages, and then says what has come of each.

// maxSettled bounds the messages that one call acknowledges or retries.
const maxSettled = 10_000

// receipt is Receipt of js/queue.ts in package workerd. A lease ID is its JSON in base64.
type receipt struct {
	Shard    string `json:"shard"`
	Row      int64  `json:"seq"`
	ID       string `json:"id"`
	Attempts int    `json:"attempts"`
}

func (r receipt) leaseID() string {
	encoded, _ := json.Marshal(r)
	return base64.RawURLEncoding.EncodeToString(encoded)
}

func parseLeaseID(leaseID string) (r receipt, ok bool) {
	decoded, err := base64.RawURLEncoding.DecodeString(leaseID)
	return r, err == nil && json.Unmarshal(decoded, &r) == nil && r.ID != ""
}

type pulledMessage struct {
	ID        string            `json:"id"`
	Body      string            `json:"body"`
	Timestamp int64             `json:"timestamp_ms"`
	Attempts  int               `json:"attempts"`
	Metadata  map[string]string `json:"metadata"`
	LeaseID   string            `json:"lease_id"`
	// Receipt is what the queue gives in place of LeaseID.
	Receipt receipt `json:"receipt,omitzero"`
}

func needPullConsumer(r *catalog.Resource) error {
	if !r.Queue.Consumer.Pulls() {
		return apierror.Invalid("the queue %q has no pull consumer. Add one: wrangler queues consumer http add %[1]s", r.Name)
	}
	return nil
}

func (a *api) pullMessages(c *call, r *catalog.Resource) (any, error) {
	if err := needPullConsumer(r); err != nil {
		return nil, err
	}
	count := r.Queue.Consumer.Settings.BatchSize
	timeout := r.Queue.Consumer.Settings.VisibilityMillis
	var fields fieldSet
	if c.ContentLength != 0 {
		if err := c.Decode(&fields); err != nil {
			return nil, err
		}
	}
	// Cloudflare's docs have the timeout under both names.
	err := cmp.Or(fields.take("batch_size", &count), fields.take("visibility_timeout", &timeout),
		fields.take("visibility_timeout_ms", &timeout), fields.refuseRest(""))
	err = cmp.Or(err, catalog.Between("batch_size", count, 1, maxBatchSize), catalog.Between("visibility_timeout_ms", timeout, 1, maxVisibilityMillis))
	if err != nil {
		return nil, err
	}
	if r.Queue.Paused {
		count = 0
	}
	var pulled struct {
		Messages []pulledMessage
		Metrics  backlog
	}
	order, _ := json.Marshal(object{"count": count, "timeoutMs": timeout})
	err = a.askJSON(c.Ctx, r, storageRequest(http.MethodPost, "/pull", order), &pulled)
	for i, message := range pulled.Messages {
		pulled.Messages[i].LeaseID = message.Receipt.leaseID()
		pulled.Messages[i].Receipt = receipt{}
	}
	return object{
		"messages":              pulled.Messages,
		"message_backlog_count": pulled.Metrics.Count,
		"metadata":              object{"metrics": backlogView(pulled.Metrics)},
	}, err
}

type acknowledgedView struct {
	Acknowledged int `json:"ackCount"`
	Retried      int `json:"retryCount"`
	// Warnings are by lease ID.
	Warnings map[string]string `json:"warnings"`
}

func (a *api) acknowledgeMessages(c *call, r *catalog.Resource) (any, error) {
	type word struct {
		LeaseID string `json:"lease_id"`
		Delay   *int   `json:"delay_seconds"`
	}
	var body struct{ Acks, Retries []word }
	if err := cmp.Or(needPullConsumer(r), c.decodeOnly(&body, "acks", "retries")); err != nil {
		return nil, err
	}
	if err := catalog.Between("the number of acks and retries", len(body.Acks)+len(body.Retries), 0, maxSettled); err != nil {
		return nil, err
	}
	view := acknowledgedView{Warnings: map[string]string{}}
	settled := [][2]any{}
	settle := func(leaseID string, settlement any, count *int) {
		if found, ok := parseLeaseID(leaseID); ok {
			settled = append(settled, [2]any{found, settlement})
			*count++
		} else {
			view.Warnings[leaseID] = "no pull has given this lease_id"
		}
	}
	for _, ack := range body.Acks {
		settle(ack.LeaseID, "ack", &view.Acknowledged)
	}
	for _, retry := range body.Retries {
		delay := *cmp.Or(retry.Delay, &r.Queue.Consumer.Settings.RetryDelay)
		if err := catalog.Between("delay_seconds", delay, 0, maxDelay); err != nil {
			return nil, err
		}
		settle(retry.LeaseID, object{"delaySeconds": delay}, &view.Retried)
	}
	encoded, _ := json.Marshal(settled)
	return view, a.askJSON(c.Ctx, r, storageRequest(http.MethodPost, "/acknowledge", encoded), nil)
}
