package cfapi

import (
	"testing"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/catalog/catalogtest"
)

func TestAGrantIsVoidWhileItsAccountIsSuspended(t *testing.T) {
	c := catalogtest.New(t)
	var token catalog.Token
	c.Edit(func(tx *catalog.Tx) (err error) {
		token, _, err = tx.CreateToken(tx.FirstAccount(), "", catalog.Reach{})
		return err
	})
	g := grant[string]{Token: token.ID, Account: token.Account, Expires: time.Now().Add(time.Hour)}
	for _, isSuspended := range []bool{true, false} {
		c.SetSuspended(isSuspended)
		if isVoid := g.holder(c.Snapshot()) == nil; isVoid != isSuspended {
			t.Errorf("suspended is %v, and void is %v", isSuspended, isVoid)
		}
	}
}
