package main

// This file has the survey's rows for the S3 API.

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

// s3Side is a bucket, of Hearth's or of the S3 server that Hearth stores in. Each method is a job.
type s3Side struct {
	*surveyor
	client *s3.Client
	bucket *string
	// made has the keys and the folders that have been written for other jobs to read.
	made map[string]bool
}

func (b s3Side) write(key, content string) error {
	_, err := b.client.PutObject(b.Context(), &s3.PutObjectInput{Bucket: b.bucket, Key: &key, Body: strings.NewReader(content)})
	return err
}

// object returns the key of one that has a size.
func (b s3Side) object(size int) string {
	key := fmt.Sprint("s3/object-", size)
	if !b.made[key] {
		b.made[key] = true
		testbed.Must(b, b.write(key, b.text(size)))
	}
	return key
}

func (b s3Side) fillFolder(folder string, count int) (objects []types.ObjectIdentifier) {
	var writes errgroup.Group
	writes.SetLimit(16)
	for range count {
		key := folder + b.text(12)
		objects = append(objects, types.ObjectIdentifier{Key: &key})
		writes.Go(func() error { return b.write(key, key) })
	}
	testbed.Must(b, writes.Wait())
	return objects
}

func (b s3Side) put(size int) time.Duration {
	content := b.text(size)
	return timeOf(func() { testbed.Must(b, b.write("s3/put", content)) })
}

func (b s3Side) get(size int) time.Duration {
	key := b.object(size)
	return timeOf(func() {
		got, err := b.client.GetObject(b.Context(), &s3.GetObjectInput{Bucket: b.bucket, Key: &key})
		testbed.Must(b, err)
		defer got.Body.Close()
		_, err = io.CopyN(io.Discard, got.Body, int64(size))
		testbed.Must(b, err)
	})
}

func (b s3Side) copy(size int) time.Duration {
	source := *b.bucket + "/" + b.object(size)
	return timeOf(func() {
		_, err := b.client.CopyObject(b.Context(), &s3.CopyObjectInput{Bucket: b.bucket, Key: new("s3/copy"), CopySource: &source})
		testbed.Must(b, err)
	})
}

func (b s3Side) list(count int) time.Duration {
	const folder = "s3/listed/"
	if !b.made[folder] {
		b.made[folder] = true
		b.fillFolder(folder, 1000)
	}
	return timeOf(func() {
		page, err := b.client.ListObjectsV2(b.Context(), &s3.ListObjectsV2Input{Bucket: b.bucket, Prefix: new(folder), MaxKeys: new(int32(count))})
		testbed.Must(b, err)
		b.expect("listed objects", len(page.Contents), count)
	})
}

func (b s3Side) deleteMany(count int) time.Duration {
	objects := b.fillFolder("s3/deleted/", count)
	return timeOf(func() {
		answer, err := b.client.DeleteObjects(b.Context(), &s3.DeleteObjectsInput{Bucket: b.bucket, Delete: &types.Delete{Objects: objects}})
		testbed.Must(b, err)
		b.expect("deleted objects", len(answer.Deleted), count)
	})
}

const partSize = 5 << 20

func (b s3Side) upload(count int) time.Duration {
	key := new("s3/parts")
	// Parts differ in all of their chunks, though they are cut from one text.
	content := b.text(partSize + count)
	return timeOf(func() {
		begun, err := b.client.CreateMultipartUpload(b.Context(), &s3.CreateMultipartUploadInput{Bucket: b.bucket, Key: key})
		testbed.Must(b, err)
		var parts []types.CompletedPart
		for i := range count {
			number := new(int32(i + 1))
			part, err := b.client.UploadPart(b.Context(), &s3.UploadPartInput{
				Bucket: b.bucket, Key: key, UploadId: begun.UploadId, PartNumber: number, Body: strings.NewReader(content[i : i+partSize]),
			})
			testbed.Must(b, err)
			parts = append(parts, types.CompletedPart{PartNumber: number, ETag: part.ETag})
		}
		_, err = b.client.CompleteMultipartUpload(b.Context(), &s3.CompleteMultipartUploadInput{
			Bucket: b.bucket, Key: key, UploadId: begun.UploadId, MultipartUpload: &types.CompletedMultipartUpload{Parts: parts},
		})
		testbed.Must(b, err)
	})
}

func (s *surveyor) s3API() []surveyed {
	own := s3Side{s, testbed.S3Client(s.node.Listen, testbed.AccessKey(s, s.node.API)), new("survey"), map[string]bool{}}
	peer := s3Side{s, testbed.S3Client(s.s3.Endpoint(), aws.Credentials{AccessKeyID: "test", SecretAccessKey: "test-secret"}), new("hearth"), map[string]bool{}}
	return []surveyed{
		{"put", inBytes, 500_000, own.put, peer.put},
		{"get", inBytes, 500_000, own.get, peer.get},
		{"copy", inBytes, 500_000, own.copy, peer.copy},
		{"list", "objects", 100, own.list, peer.list},
		{"delete", "objects", 20, own.deleteMany, peer.deleteMany},
		{"an upload in parts of 5 MiB", "part", 1, own.upload, peer.upload},
	}
}
