package main

import (
	"context"
	"fmt"
	"net/http"

	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/control/client"
)

type keyCommand struct {
	Rotate keyRotate `cmd:"" help:"Change to the key that every node has in HEARTH_NEXT_CLUSTER_KEY."`
}

type keyRotate struct{}

func (keyRotate) Run(ctx context.Context, remote client.Client) error {
	var done apitypes.Rotation
	if err := remote.Call(ctx, http.MethodPost, "/hearth/v1/key/rotate", nil, &done); err != nil {
		return err
	}
	fmt.Printf("The store now needs only the key with the fingerprint %s.\n", done.Fingerprint)
	fmt.Println("Restart each node in turn, with that key in HEARTH_CLUSTER_KEY and no next one. Keep the old key for older backups.")
	if done.NewToken {
		fmt.Println(`The operator's token has changed with the key. Run: eval "$(hearth env)"`)
	}
	return nil
}
