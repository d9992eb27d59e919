package testbed

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/hearth-workers/hearth/internal/control/client"
)

// AccessKey makes an S3 key of an API token, as Cloudflare's docs say to.
func AccessKey(t T, api client.Client) aws.Credentials {
	t.Helper()
	var token struct{ ID string }
	Must(t, api.Call(context.Background(), http.MethodGet, "/accounts/{account}/tokens/verify", nil, &token))
	return aws.Credentials{AccessKeyID: token.ID, SecretAccessKey: fmt.Sprintf("%x", sha256.Sum256([]byte(api.Token)))}
}

// S3Client is AWS's own, for an S3 API at an address. It sends each request once.
func S3Client(address string, key aws.Credentials) *s3.Client {
	return s3.New(s3.Options{
		BaseEndpoint: new("http://" + address),
		UsePathStyle: true,
		Region:       "auto",
		Credentials:  credentials.StaticCredentialsProvider{Value: key},
		Retryer:      aws.NopRetryer{},
	})
}
