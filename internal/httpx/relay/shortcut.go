package relay

import (
	"slices"
	"sync"
	"time"
)

// A Worker's handler often gets a WebSocket from an object, and only returns it. If the frames then passed
// through the handler's process, that would cost two more connections and half the speed, and the process
// could never be frozen. So the object's frames are held until it is known what the handler does.

// shortcutLimit is how long they are held at most. Worker code can use a socket in ways that the node is not told of.
const shortcutLimit = 2 * time.Second

// Shortcut is the server's end of a WebSocket, while it may still be joined to another client than the one that asked for it.
type Shortcut struct {
	response *Response
	once     sync.Once
	decided  chan struct{}
	isTaken  bool
}

// OfferShortcut makes Send write the head of a WebSocket's response, and then wait for the result's Take or Decline.
func (r *Response) OfferShortcut() *Shortcut {
	s := &Shortcut{response: new(*r), decided: make(chan struct{})}
	r.shortcut = s
	return s
}

// Decline lets the frames pass to the client that asked. It does nothing after Take.
func (s *Shortcut) Decline() { s.once.Do(func() { close(s.decided) }) }

// Take returns the response to send in the place of one whose server would only pass this socket's frames on.
// That is the same response if it is too late, or if the two have agreed on different forms for their frames.
func (s *Shortcut) Take(passingOn *Response) *Response {
	const extensions = "Sec-Websocket-Extensions"
	chosen := passingOn
	s.once.Do(func() {
		s.isTaken = slices.Equal(s.response.Header[extensions], passingOn.Header[extensions])
		if s.isTaken {
			chosen = s.response
			chosen.Header = passingOn.Header
			// The request that it answered is about to end.
			chosen.unwatch()
			defer passingOn.Close()
		}
		close(s.decided)
	})
	return chosen
}

// await reports whether the socket was taken.
func (s *Shortcut) await() bool {
	defer time.AfterFunc(shortcutLimit, s.Decline).Stop()
	<-s.decided
	return s.isTaken
}
