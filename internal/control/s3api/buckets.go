package s3api

import (
	"errors"
	"net"
	"net/http"

	"github.com/hearth-workers/hearth/internal/state/s3front"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/resources"
)

func listBuckets(c *call) error {
	type bucket struct{ Name, CreationDate string }
	var result struct {
		Owner   struct{ ID string }
		Buckets struct{ Bucket []bucket }
	}
	result.Owner.ID = c.account
	for r := range c.snapshot.Owned(c.account, catalog.KindR2, "") {
		result.Buckets.Bucket = append(result.Buckets.Bucket, bucket{r.Name, s3front.Timestamp(r.Created)})
	}
	return c.reply("ListAllMyBucketsResult", result)
}

// update commits a change, as the API's other half would.
func (s *Server) update(c *call, edit func(*catalog.Tx) error) error {
	address, _, _ := net.SplitHostPort(c.RemoteAddr)
	ctx := catalog.WithActor(c.Context(), &catalog.Actor{
		Token:     c.token.ID,
		TokenName: c.token.Name,
		Account:   c.account,
		Address:   address,
		Method:    c.Method,
		Path:      "s3://" + c.bucketName,
	})
	err := s.Catalog.Update(ctx, func(tx *catalog.Tx) error {
		if err := edit(tx); err != nil {
			return err
		}
		return tx.EnsureStorage(c.account)
	})
	if errors.Is(err, catalog.ErrInvalid) {
		return refuse(http.StatusBadRequest, "InvalidRequest", "%v", err)
	}
	return err
}

var errOwned = refuse(http.StatusConflict, "BucketAlreadyOwnedByYou", "The account has the bucket already.")

func (s *Server) createBucket(c *call) error {
	if c.bucket != nil {
		return errOwned
	}
	if err := resources.CheckName(catalog.KindR2, c.bucketName); err != nil {
		return refuse(http.StatusBadRequest, "InvalidBucketName", "%v", err)
	}
	err := s.update(c, func(tx *catalog.Tx) error {
		return tx.PutResource(&catalog.Resource{Account: c.account, Kind: catalog.KindR2, ID: catalog.NewID(), Name: c.bucketName})
	})
	if errors.Is(err, catalog.ErrTaken) {
		return errOwned
	}
	if err == nil {
		c.w.Header().Set("Location", "/"+c.bucketName)
		c.w.WriteHeader(http.StatusOK)
	}
	return err
}

func (s *Server) deleteBucket(c *call) error {
	empty, err := c.objects.IsEmpty(c.Context())
	if err != nil {
		return err
	}
	if !empty {
		return refuse(http.StatusConflict, "BucketNotEmpty", "The bucket is not empty. Delete its objects first.")
	}
	err = s.update(c, func(tx *catalog.Tx) error {
		if current := tx.Resource(c.account, catalog.KindR2, c.bucket.ID); current != nil {
			tx.Discard(current)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return c.noContent()
}
