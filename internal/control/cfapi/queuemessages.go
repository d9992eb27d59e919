package cfapi

import (
	"bytes"
	"cmp"
	"encoding/json"
	"net/http"
	"net/url"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/rest"
)

// backlog is a queue's, as its object gives it. backlogView has the API's names for the same.
type backlog struct {
	Count  int64   `json:"backlogCount"`
	Bytes  int64   `json:"backlogBytes"`
	Oldest float64 `json:"oldestMessageTimestamp"`
}

type backlogView struct {
	Count  int64   `json:"backlog_count"`
	Bytes  int64   `json:"backlog_bytes"`
	Oldest float64 `json:"oldest_message_timestamp_ms"`
}

func (a *api) getBacklog(c *call, r *catalog.Resource) (any, error) {
	var found backlog
	err := a.askJSON(c.Ctx, r, storageRequest(http.MethodGet, "/metrics", nil), &found)
	return backlogView(found), err
}

// peekMessages gives the dashboard a page of a queue's messages, and takes none.
func (a *api) peekMessages(c *call, r *catalog.Resource) (any, error) {
	var found json.RawMessage
	query := url.Values{"after": {c.URL.Query().Get("cursor")}}
	err := a.askJSON(c.Ctx, r, storageRequest(http.MethodGet, "/peek?"+query.Encode(), nil), &found)
	return found, err
}

// getMessageBody takes the place that peekMessages has given for the message.
func (a *api) getMessageBody(c *call, r *catalog.Resource) (any, error) {
	var body []byte
	query := url.Values{"id": {c.PathValue("message")}, "place": {c.URL.Query().Get("place")}}
	err := a.askJSON(c.Ctx, r, storageRequest(http.MethodGet, "/body?"+query.Encode(), nil), &body)
	return rest.Download{Body: bytes.NewReader(body), Size: int64(len(body))}, err
}

// queuedMessage is in the form that workerd's binding sends.
type queuedMessage struct {
	Body  []byte `json:"body"`
	Type  string `json:"contentType"`
	Delay int    `json:"delaySecs"`
}

// takeMessage gives a message that has no delay of its own this one.
func takeMessage(fields fieldSet, delay int) (queuedMessage, error) {
	m := queuedMessage{Type: "json", Delay: delay}
	body := json.RawMessage("null")
	err := cmp.Or(
		fields.take("body", &body),
		fields.take("content_type", &m.Type),
		fields.take("delay_seconds", &m.Delay),
		fields.refuseRest(""),
	)
	if err = cmp.Or(err, catalog.Between("delay_seconds", m.Delay, 0, maxDelay)); err != nil {
		return m, err
	}
	switch m.Type {
	case "json":
		m.Body = body
	case "text":
		var text string
		err = rest.ParseJSON(body, "the body of a text message", &text)
		m.Body = []byte(text)
	default:
		err = apierror.Invalid(`a message's content_type is "json" or "text", not %.100q`, m.Type)
	}
	return m, err
}

func (a *api) pushMessage(c *call, r *catalog.Resource) (any, error) {
	var fields fieldSet
	if err := c.Decode(&fields); err != nil {
		return nil, err
	}
	return a.push(c, r, []fieldSet{fields}, r.Queue.Delay)
}

func (a *api) pushMessages(c *call, r *catalog.Resource) (any, error) {
	var fields fieldSet
	var given []fieldSet
	delay := r.Queue.Delay
	err := cmp.Or(c.Decode(&fields), fields.take("messages", &given), fields.take("delay_seconds", &delay))
	if err = cmp.Or(err, fields.refuseRest("")); err != nil {
		return nil, err
	}
	return a.push(c, r, given, delay)
}

type pushedView struct {
	Metadata struct {
		Metrics backlogView `json:"metrics"`
	} `json:"metadata"`
}

func (a *api) push(c *call, r *catalog.Resource, given []fieldSet, delay int) (_ any, err error) {
	messages := make([]queuedMessage, len(given))
	for i, fields := range given {
		if messages[i], err = takeMessage(fields, delay); err != nil {
			return nil, err
		}
	}
	batch, _ := json.Marshal(object{"messages": messages})
	var answer struct{ Metadata struct{ Metrics backlog } }
	err = a.askJSON(c.Ctx, r, storageRequest(http.MethodPost, "/batch", batch), &answer)
	var view pushedView
	view.Metadata.Metrics = backlogView(answer.Metadata.Metrics)
	return view, err
}
