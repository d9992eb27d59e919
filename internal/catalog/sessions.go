package catalog

import (
	"encoding/base64"
	"encoding/json"
	"time"
)

// For remote bindings, `wrangler dev` uploads a Worker that only the holder of a token can reach.
// Each such upload is a version of one built-in Worker, so it is kept and collected like any other.

// SessionsOf names the Worker that has an account's remote sessions. No Worker of the account's own can have this key.
func SessionsOf(account string) WorkerKey { return WorkerKey(account + ":/sessions") }

// Session is what the token of a remote session stands for.
type Session struct {
	Ref
	Version string    `json:"version"`
	Expires time.Time `json:"expires"`
	// Token is the ID of the API token that began it. The session ends with that.
	Token string `json:"token"`
}

const sessionPurpose = "remote-session/1"

// SealSession returns a session's token.
func (c *Catalog) SealSession(s Session) string {
	text, _ := json.Marshal(s)
	return base64.RawURLEncoding.EncodeToString(c.key.Seal(sessionPurpose, text))
}

// OpenSession returns the session for a token, if it has not ended.
func (c *Catalog) OpenSession(token string, now time.Time) (s Session, ok bool) {
	sealed, _ := base64.RawURLEncoding.DecodeString(token)
	text, err := c.key.Open(sessionPurpose, sealed)
	if err != nil || json.Unmarshal(text, &s) != nil {
		return s, false
	}
	return s, now.Before(s.Expires) && c.Snapshot().ValidToken(s.Token, now) != nil
}
