package catalog

import (
	"context"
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

// GroupSecret is what the instances of a stateful Worker share.
func (c *Catalog) GroupSecret(worker WorkerKey) string {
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
		put(tx, &tx.Settings, keySetting, fingerprint)
		return nil
	})
}
