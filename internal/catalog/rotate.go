package catalog

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
)

// The settings that a rotation of the cluster key makes.
const (
	// keySetting has the fingerprint of the current key. cluster.json goes on naming the one
	// before, until nothing in the store needs that. So meanwhile a node must have both.
	keySetting = "key_fingerprint"
	// The members of a group must have one secret, whichever key they started under. So the first rotation notes
	// each stateful Worker's in groupSecretSetting, followed by its key. Later Workers get theirs from groupSeedSetting.
	// They need not be sealed: a member is reached only through its node.
	groupSecretSetting = "group-secret/"
	groupSeedSetting   = "group_seed"
)

// grantSeedSetting is noted at the first rotation, since running processes keep the keys that they were given.
const grantSeedSetting = "grant-seed"

// GrantKey is the AES key with which a Worker's processes seal the stubs that they pass on.
func (c *Catalog) GrantKey(worker WorkerKey) []byte {
	key := hmac.New(sha256.New, []byte(c.grantSeed()))
	key.Write([]byte(worker))
	return key.Sum(nil)
}

func (c *Catalog) grantSeed() string {
	return cmp.Or(c.Snapshot().setting(grantSeedSetting), hex.EncodeToString(c.key.Derive("grants")))
}

// GroupSecret is what the hosts of a stateful Worker share.
func (c *Catalog) GroupSecret(worker WorkerKey) string {
	if worker.IsKVOrD1() {
		// Such a host is loaded before its Worker is known. Tunnels keep the groups apart.
		return hex.EncodeToString(c.GrantKey("storage hosts"))
	}
	s := c.Snapshot()
	if noted := s.setting(groupSecretSetting + string(worker)); noted != "" {
		return noted
	}
	if seed := s.setting(groupSeedSetting); seed != "" {
		return StableID(seed, string(worker)) + StableID(string(worker), seed)
	}
	return hex.EncodeToString(c.key.Derive("group/" + string(worker)))
}

// lackingGroupSecret returns the stateful Workers whose secret depends on the cluster key.
func (s *Snapshot) lackingGroupSecret() (workers []WorkerKey) {
	if s.setting(groupSeedSetting) != "" {
		return nil
	}
	for key, w := range s.Workers.Prefix("") {
		if w.Stateful() && s.setting(groupSecretSetting+key) == "" {
			workers = append(workers, w.Key)
		}
	}
	return workers
}

// SwitchKey makes another of the node's keys the cluster's current one. Every node must have it.
func (c *Catalog) SwitchKey(ctx context.Context, fingerprint string) error {
	note := func(tx *Tx, worker WorkerKey) error {
		put(tx, &tx.Settings, groupSecretSetting+string(worker), c.GroupSecret(worker))
		return nil
	}
	if err := updateEach(ctx, c, c.Snapshot().lackingGroupSecret(), note); err != nil {
		return err
	}
	return c.Update(ctx, func(tx *Tx) error {
		if tx.setting(groupSeedSetting) == "" {
			for _, worker := range tx.lackingGroupSecret() {
				_ = note(tx, worker)
			}
			put(tx, &tx.Settings, groupSeedSetting, NewID())
		}
		put(tx, &tx.Settings, grantSeedSetting, c.grantSeed())
		put(tx, &tx.Settings, keySetting, fingerprint)
		return nil
	})
}
