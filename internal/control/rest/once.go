package rest

import (
	"crypto/sha256"
	"net/http"

	"github.com/hearth-workers/hearth/internal/control/apierror"
)

// onceHeader has a random text, by which the dashboard marks an action. A browser
// sends even a POST again, unasked, if a connection that it has used before breaks.
const onceHeader = "Hearth-Once"

// keptMarks is far more than the actions that people take while one request is under way.
const keptMarks = 4096

type mark = [sha256.Size]byte

// refuseRepeat fails for a request whose mark this node has had from the token before.
func (s *Server) refuseRepeat(c *Call) error {
	given := c.Header.Get(onceHeader)
	if given == "" {
		return nil
	}
	if isRepeat, _ := s.marks.ContainsOrAdd(sha256.Sum256([]byte(c.Token.ID+" "+given)), struct{}{}); isRepeat {
		return apierror.New(http.StatusConflict, apierror.CodeInvalid,
			"The answer was lost, so this may have run. Look before you send it again.")
	}
	return nil
}
