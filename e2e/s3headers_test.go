package e2e

import (
	"context"
	"crypto/md5"
	"encoding/base64"
	"fmt"
	"io"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

// objectCalls are the methods of AWS's client for which the S3 API has objects and uploads. The fields of their inputs are the list.
var objectCalls = strings.Fields(`PutObject GetObject HeadObject CopyObject DeleteObject DeleteObjects
	CreateMultipartUpload UploadPart UploadPartCopy CompleteMultipartUpload AbortMultipartUpload`)

// s3Trial makes calls on the key "key", with fields that are given by their names.
type s3Trial struct {
	*testing.T
	client *s3.Client
}

func inputOf(method string) reflect.Type {
	found, _ := reflect.TypeFor[*s3.Client]().MethodByName(method)
	return found.Type.In(2).Elem()
}

// callsWith returns the methods that have a field.
func callsWith(field string) (methods []string) {
	for _, method := range objectCalls {
		if _, has := inputOf(method).FieldByName(field); has {
			methods = append(methods, method)
		}
	}
	return methods
}

func setField(input reflect.Value, name string, value any) {
	field := input.FieldByName(name)
	if !field.IsValid() {
		return
	}
	if field.Kind() == reflect.Pointer {
		field.Set(reflect.New(field.Type().Elem()))
		field = field.Elem()
	}
	field.Set(reflect.ValueOf(value).Convert(field.Type()))
}

// call returns the output and the error. The key then holds "old", and "source" holds "new", unless the call changes that.
// A name in lower case is a header.
func (s s3Trial) call(method string, fields object) (reflect.Value, error) {
	s.put("key", "old")
	s.put("source", "new")
	all := object{
		"Bucket": "bucket", "Key": "key", "CopySource": "bucket/source", "Body": strings.NewReader("new"),
		"Delete": types.Delete{Objects: []types.ObjectIdentifier{{Key: new("key")}}},
	}
	if _, inUpload := inputOf(method).FieldByName("UploadId"); inUpload {
		upload, err := s.client.CreateMultipartUpload(s.Context(), &s3.CreateMultipartUploadInput{Bucket: new("bucket"), Key: new("key")})
		must(s.T, err)
		part, err := s.client.UploadPart(s.Context(), &s3.UploadPartInput{
			Bucket: upload.Bucket, Key: upload.Key, UploadId: upload.UploadId, PartNumber: new(int32(1)), Body: strings.NewReader("new"),
		})
		must(s.T, err)
		all["UploadId"] = *upload.UploadId
		all["PartNumber"] = 1
		all["MultipartUpload"] = types.CompletedMultipartUpload{Parts: []types.CompletedPart{{ETag: part.ETag, PartNumber: new(int32(1))}}}
	}
	maps.Copy(all, fields)
	input := reflect.New(inputOf(method))
	arguments := []reflect.Value{reflect.ValueOf(context.Background()), input}
	for name, value := range all {
		if name != strings.ToLower(name) {
			setField(input.Elem(), name, value)
			continue
		}
		arguments = append(arguments, reflect.ValueOf(s3.WithAPIOptions(smithyhttp.SetHeaderValue(name, value.(string)))))
	}
	results := reflect.ValueOf(s.client).MethodByName(method).Call(arguments)
	err, _ := results[1].Interface().(error)
	return results[0].Elem(), err
}

func (s s3Trial) put(key, value string) {
	_, err := s.client.PutObject(s.Context(), &s3.PutObjectInput{
		Bucket: new("bucket"), Key: &key, Body: strings.NewReader(value), Metadata: map[string]string{"kept": value},
	})
	must(s.T, err)
}

// stored returns the object at "key", and its bytes.
func (s s3Trial) stored() (*s3.GetObjectOutput, string) {
	got, err := s.client.GetObject(s.Context(), &s3.GetObjectInput{Bucket: new("bucket"), Key: new("key")})
	if s3Code(err) == "NoSuchKey" {
		return nil, ""
	}
	must(s.T, err)
	body, _ := io.ReadAll(got.Body)
	return got, string(body)
}

// fails expects a call to end with one of some HTTP statuses, and to leave the object as it was.
func (s s3Trial) fails(method string, fields object, statuses ...int) error {
	s.Helper()
	_, err := s.call(method, fields)
	failed := slices.ContainsFunc(statuses, func(status int) bool { return strings.Contains(fmt.Sprint(err), fmt.Sprint("StatusCode: ", status)) })
	if _, value := s.stored(); !failed || value != "old" {
		s.Errorf("%s with %v: got %v, want %v. The object is now %q", method, fields, err, statuses, value)
	}
	return err
}

func (s s3Trial) succeeds(method string, fields object) reflect.Value {
	s.Helper()
	output, err := s.call(method, fields)
	must(s.T, err)
	return output
}

// s3Verdict checks one field of the inputs.
type s3Verdict func(s s3Trial, field string)

// failsWith is the verdict on a field that makes each call fail with this value. With 501 it is refused.
func failsWith(value any, statuses ...int) s3Verdict {
	return func(s s3Trial, field string) {
		for _, method := range callsWith(field) {
			err := s.fails(method, object{field: value}, statuses...)
			// A HEAD has no body for a message.
			if statuses[0] == 501 && method != "HeadObject" {
				contains(s.T, err, "Hearth does not support")
			}
		}
	}
}

// isKept is the verdict on metadata that a GET gives back in the same field.
func isKept(value any) s3Verdict {
	return func(s s3Trial, field string) {
		for _, method := range []string{"PutObject", "CopyObject"} {
			s.succeeds(method, object{field: value, "MetadataDirective": "REPLACE"})
			got, _ := s.stored()
			equal(s.T, method, fmt.Sprint(reflect.Indirect(reflect.ValueOf(*got).FieldByName(field))), fmt.Sprint(value))
		}
	}
}

func overrides(value any) s3Verdict {
	return func(s s3Trial, field string) {
		got := s.succeeds("GetObject", object{field: value}).FieldByName(strings.TrimPrefix(field, "Response"))
		equal(s.T, field, fmt.Sprint(got.Elem()), fmt.Sprint(value))
	}
}

func s3Verdicts() map[string]s3Verdict {
	past := time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC)
	future := past.AddDate(100, 0, 0)
	// Every call has these, and does nothing right without them.
	essential := func(s s3Trial, _ string) {
		for _, method := range []string{"PutObject", "CopyObject", "CompleteMultipartUpload"} {
			s.succeeds(method, nil)
			_, value := s.stored()
			equal(s.T, "the object after "+method, value, "new")
		}
	}
	isHint := func(s3Trial, string) {}
	verdicts := map[string]s3Verdict{
		"IfMatch":                     failsWith(`"other"`, 412, 501),
		"IfNoneMatch":                 failsWith("*", 412, 304),
		"IfModifiedSince":             failsWith(future, 304),
		"IfUnmodifiedSince":           failsWith(past, 412),
		"CopySourceIfMatch":           failsWith(`"other"`, 412),
		"CopySourceIfNoneMatch":       failsWith("*", 412),
		"CopySourceIfModifiedSince":   failsWith(future, 412),
		"CopySourceIfUnmodifiedSince": failsWith(past, 412),
		"CopySourceRange":             failsWith("bytes=5-9", 400),
		"Range":                       failsWith("bytes=5-9", 416),
		"ExpectedBucketOwner":         failsWith("other", 403),
		"ExpectedSourceBucketOwner":   failsWith("other", 403),
		"ContentMD5":                  failsWith(base64.StdEncoding.EncodeToString(md5.New().Sum(nil)), 400),
		"MpuObjectSize":               failsWith(4, 400),

		"CacheControl":       isKept("no-cache"),
		"ContentDisposition": isKept("attachment"),
		"ContentEncoding":    isKept("br"),
		"ContentLanguage":    isKept("de"),
		"ContentType":        isKept("text/css"),
		"Expires":            isKept(future),
		"Metadata":           isKept(map[string]string{"a": "b"}),
		"StorageClass": func(s s3Trial, field string) {
			isKept("STANDARD_IA")(s, field)
			failsWith("GLACIER", 400)(s, field)
		},
		"MetadataDirective": func(s s3Trial, field string) {
			for directive, want := range map[string]string{"COPY": "map[kept:new]", "REPLACE": "map[a:b]", "MERGE": "map[a:b kept:new]"} {
				s.succeeds("CopyObject", object{field: directive, "Metadata": map[string]string{"a": "b"}})
				got, _ := s.stored()
				equal(s.T, directive, fmt.Sprint(got.Metadata), want)
			}
			failsWith("OTHER", 501)(s, field)
		},
		"ResponseCacheControl":       overrides("no-cache"),
		"ResponseContentDisposition": overrides("attachment"),
		"ResponseContentEncoding":    overrides("br"),
		"ResponseContentLanguage":    overrides("de"),
		"ResponseContentType":        overrides("text/css"),
		"ResponseExpires":            overrides(future),
		"Delete": func(s s3Trial, field string) {
			for _, kept := range []types.ObjectIdentifier{{ETag: new("other")}, {VersionId: new("1")}, {Size: new(int64(1))}, {LastModifiedTime: &past}} {
				kept.Key = new("key")
				output := s.succeeds("DeleteObjects", object{field: types.Delete{Objects: []types.ObjectIdentifier{kept}}})
				_, value := s.stored()
				equal(s.T, "errors, and the object", fmt.Sprint(output.FieldByName("Errors").Len(), value), "1old")
			}
		},

		"ACL":                       failsWith("public-read", 501),
		"BucketKeyEnabled":          failsWith(true, 501),
		"ObjectLockRetainUntilDate": failsWith(future, 501),
		"IfMatchLastModifiedTime":   failsWith(past, 501),
		"IfMatchInitiatedTime":      failsWith(past, 501),
		"IfMatchSize":               failsWith(1, 501),
		"WriteOffsetBytes":          failsWith(1, 501),

		"ObjectLockEventHoldDurationDays":  failsWith(1, 501),
		"ObjectLockEventHoldDurationYears": failsWith(1, 501),

		// An object has no tags, locks or versions, and nobody is billed.
		"TaggingDirective": isHint, "BypassGovernanceRetention": isHint, "MFA": isHint, "RequestPayer": isHint,
		// A checksum that is sent is checked, whichever these announce. None is kept for a read to ask for.
		"ChecksumAlgorithm": isHint, "ChecksumType": isHint, "ChecksumMode": isHint,
	}
	for _, field := range strings.Fields("Bucket Key Body ContentLength CopySource UploadId PartNumber MultipartUpload") {
		verdicts[field] = essential
	}
	// A wrong one is a bad digest. The checksum of a whole upload, and any of another kind, is refused.
	for _, kind := range strings.Fields("CRC32 CRC32C CRC64NVME SHA1 SHA256") {
		verdicts["Checksum"+kind] = failsWith("AAAA", 400, 501)
	}
	for _, field := range strings.Fields(`GrantFullControl GrantRead GrantReadACP GrantWriteACP Tagging VersionId WebsiteRedirectLocation
		AnnotationDirective ObjectLockEventHold ObjectLockLegalHoldStatus ObjectLockMode ServerSideEncryption SSEKMSEncryptionContext SSEKMSKeyId
		SSECustomerAlgorithm SSECustomerKey SSECustomerKeyMD5
		CopySourceSSECustomerAlgorithm CopySourceSSECustomerKey CopySourceSSECustomerKeyMD5
		ChecksumMD5 ChecksumSHA512 ChecksumXXHASH128 ChecksumXXHASH3 ChecksumXXHASH64`) {
		verdicts[field] = failsWith("x", 501)
	}
	return verdicts
}

func TestEveryHeaderOfTheS3APIHasAVerdict(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t)
	deployBuckets(c)
	key := testbed.AccessKey(t, c.Nodes[0].API)
	verdicts := s3Verdicts()
	fields := map[string]bool{}
	for _, method := range objectCalls {
		for field := range inputOf(method).Fields() {
			if field.IsExported() {
				fields[field.Name] = true
			}
		}
	}
	expectVerdicts(t, slices.Collect(maps.Keys(fields)), verdicts)
	for i, field := range slices.Sorted(maps.Keys(verdicts)) {
		t.Run(field, func(t *testing.T) { verdicts[field](s3Trial{t, testbed.S3Client(c.Nodes[i%2].Listen, key)}, field) })
	}
}

// These are R2's own headers, and the conditions that R2 takes where AWS's client has no field for them.
func TestR2sConditionsOnWrites(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t)
	deployBuckets(c)
	const past, future = "Wed, 01 Jan 2020 00:00:00 GMT", "Mon, 01 Jan 2120 00:00:00 GMT"
	failing := map[string]string{"if-match": `"other"`, "if-none-match": "*", "if-unmodified-since": past, "if-modified-since": future}
	holding := map[string]string{"if-match": "*", "if-none-match": `"other"`, "if-unmodified-since": future, "if-modified-since": past}
	for _, n := range c.Nodes {
		s := s3Trial{t, testbed.S3Client(n.Listen, testbed.AccessKey(t, n.API))}
		for name := range failing {
			_ = s.fails("CopyObject", object{"cf-copy-destination-" + name: failing[name]}, 412)
			s.succeeds("CopyObject", object{"cf-copy-destination-" + name: holding[name]})
			for _, method := range []string{"PutObject", "DeleteObject", "CreateMultipartUpload", "CompleteMultipartUpload"} {
				_ = s.fails(method, object{name: failing[name]}, 412)
				s.succeeds(method, object{name: holding[name]})
			}
		}
		_ = s.fails("PutObject", object{"if-unmodified-since": "yesterday"}, 400)
		_ = s.fails("PutObject", object{"cf-create-bucket-if-missing": "true"}, 501)

		// The condition with which an upload began must still hold when it is completed.
		name := aws.String("late-" + n.Name)
		id := s.succeeds("CreateMultipartUpload", object{"Key": *name, "if-none-match": "*"}).FieldByName("UploadId").Elem().String()
		s.succeeds("UploadPart", object{"Key": *name, "UploadId": id})
		s.put(*name, "first")
		_ = s.fails("CompleteMultipartUpload", object{"Key": *name, "UploadId": id}, 412)
	}
}
