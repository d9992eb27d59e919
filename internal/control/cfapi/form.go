package cfapi

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"regexp"
	"slices"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/nested"
	"github.com/hearth-workers/hearth/internal/control/rest"
)

// maxUpload is how much of an upload is read at all. Past the bundle's limit
// it is only counted, so that the error can give its size.
const maxUpload = 1 << 30

const sourceMapType = "application/source-map"

// partCost stands for a part's own memory, so that empty parts are bounded too.
const partCost = 256

// form is an upload as it arrived.
type form struct {
	metadata   fieldSet
	files      []catalog.Module
	sourceMaps []catalog.Module
}

// formReader reads an upload's parts.
type formReader struct {
	// jsonField is the name of the part that has the metadata.
	jsonField string
	maxBundle int64

	metadata  fieldSet
	flattened nested.Value
	parts     []filePart
	// These count bytes. overhead is all that is not a file's content.
	bundle, sourceMaps, overhead int64
}

// filePart is a file under both of the names that a form can give it.
type filePart struct {
	field, filename, mediaType string
	data                       []byte
}

// readForm reads an upload whose metadata is in the field jsonField.
func readForm(contentType string, body io.Reader, jsonField string, maxBundle int64) (*form, error) {
	limited := &io.LimitedReader{R: body, N: maxUpload}
	buffered := bufio.NewReader(limited)
	r := &formReader{jsonField: jsonField, maxBundle: maxBundle, flattened: nested.Value{Convert: restoreType}}
	mediaType, params, _ := mime.ParseMediaType(contentType)
	var err error
	switch boundary := cmp.Or(params["boundary"], leadingBoundary(buffered)); {
	case boundary != "":
		err = r.readParts(multipart.NewReader(buffered, boundary))
	case mediaType == "application/javascript" || mediaType == "text/javascript":
		// The API's oldest way is a script in service-worker syntax, and nothing else.
		r.metadata = fieldSet{"body_part": json.RawMessage(`"worker.js"`)}
		err = r.readFile(filePart{field: "worker.js", mediaType: mediaType}, buffered)
	default:
		return nil, apierror.Invalid(
			"an upload is multipart/form-data with a %s part, not %.100q. Deploy with wrangler", jsonField, mediaType)
	}
	_, known := errors.AsType[*apierror.Error](err)
	switch {
	case known:
		return nil, err
	case limited.N == 0:
		return nil, apierror.BundleTooLarge("upload is over", maxUpload, maxBundle)
	case err != nil:
		return nil, apierror.Invalid("the upload was cut short or is malformed: %v", err)
	}
	return r.finish()
}

var formStart = regexp.MustCompile(`^--([^\r\n]{1,70})\r\n(?i:content-)`)

// leadingBoundary finds a form's boundary in its first line. The cloudflare package for
// JavaScript sends a Worker's form with the Content-Type of a script, which names none.
func leadingBoundary(body *bufio.Reader) string {
	start, _ := body.Peek(128)
	if found := formStart.FindSubmatch(start); found != nil {
		return string(found[1])
	}
	return ""
}

func (r *formReader) readParts(parts *multipart.Reader) error {
	for {
		part, err := parts.NextRawPart()
		if err == io.EOF {
			return nil
		}
		if err != nil {
			return err
		}
		if err := r.readPart(part); err != nil {
			return err
		}
		if r.overhead > r.maxBundle {
			return apierror.Invalid("the upload has too many files or fields. Let wrangler bundle them")
		}
	}
}

func (r *formReader) readPart(part *multipart.Part) error {
	// The part's own FileName would drop the folders.
	_, disposition, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition"))
	file := filePart{field: part.FormName(), filename: disposition["filename"]}
	file.mediaType, _, _ = mime.ParseMediaType(part.Header.Get("Content-Type"))
	r.overhead += partCost + int64(len(file.field)+len(file.filename))
	switch {
	case file.field == r.jsonField && r.metadata != nil:
		return apierror.Invalid("the upload has the form field %q twice", file.field)
	case file.field == r.jsonField:
		return rest.ReadJSON(part, rest.MaxJSONBody, "the upload's "+r.jsonField, &r.metadata)
	case nested.Within(file.field, r.jsonField) && file.filename == "":
		text, err := io.ReadAll(io.LimitReader(part, r.maxBundle+1))
		if err != nil {
			return err
		}
		r.overhead += int64(len(text))
		return addNested(&r.flattened, file.field, string(text))
	}
	return r.readFile(file, part)
}

func addNested(value *nested.Value, field, text string) error {
	if err := value.Add(field, text); err != nil {
		return apierror.Invalid("%v", err)
	}
	return nil
}

func (r *formReader) readFile(file filePart, content io.Reader) (err error) {
	total := &r.bundle
	if file.mediaType == sourceMapType {
		total = &r.sourceMaps
	}
	if file.data, err = io.ReadAll(io.LimitReader(content, r.maxBundle-*total)); err != nil {
		return err
	}
	beyond, err := io.Copy(io.Discard, content)
	*total += int64(len(file.data)) + beyond
	r.parts = append(r.parts, file)
	return err
}

func (r *formReader) finish() (*form, error) {
	flattened := r.flattened.JSON()
	switch {
	case r.bundle > r.maxBundle:
		return nil, apierror.BundleTooLarge("bundle is", r.bundle, r.maxBundle)
	case r.sourceMaps > r.maxBundle:
		return nil, apierror.New(http.StatusRequestEntityTooLarge, apierror.CodeTooLarge,
			"the source maps are %.1f MiB; the limit is %g MiB. Turn off upload_source_maps", mebibytes(r.sourceMaps),
			mebibytes(r.maxBundle))
	case flattened != nil && r.metadata != nil:
		return nil, apierror.Invalid("the upload has its %s both as JSON and as fields. Send one", r.jsonField)
	case flattened != nil:
		if err := rest.ParseJSON(flattened, "the upload's "+r.jsonField, &r.metadata); err != nil {
			return nil, err
		}
	case r.metadata == nil:
		return nil, apierror.Invalid("the upload has no %s part", r.jsonField)
	}
	f := &form{metadata: r.metadata}
	byFilename := !r.mainIsAField()
	for _, part := range r.parts {
		name := part.field
		if byFilename && part.filename != "" {
			name = part.filename
		}
		f.add(name, part.mediaType, part.data)
	}
	return f, nil
}

// mainIsAField reports whether the metadata knows the main module by its field's name, as wrangler's
// does. Otherwise files go by their filenames: the SDKs put them all in a field named "files".
func (r *formReader) mainIsAField() bool {
	var main string
	_ = json.Unmarshal(r.metadata["body_part"], &main)
	_ = json.Unmarshal(r.metadata["main_module"], &main)
	return slices.ContainsFunc(r.parts, func(part filePart) bool { return part.field == main })
}

func (f *form) add(name, mediaType string, data []byte) {
	file := catalog.Module{Name: name, Type: mediaType, Content: catalog.Content{Data: data}}
	if mediaType == sourceMapType {
		f.sourceMaps = append(f.sourceMaps, file)
	} else {
		f.files = append(f.files, file)
	}
}

// unknownField refuses a form field, which would otherwise be dropped in silence.
func unknownField(name string) error {
	return apierror.Invalid("this call does not take the form field %.200q. Remove it", name)
}

// typedFields are the members of an upload's metadata that are numbers or booleans.
var typedFields = []string{
	"cpu_ms", "subrequests", "head_sampling_rate", "limit", "period", "delivery_delay", "steps", "enabled",
	"keep_assets", "logpush", "run_worker_first", "invocation_logs", "persist", "redact_query_string",
}

// restoreType undoes what flattening did to metadata. Nothing tells the types within a user's own values.
func restoreType(keys []string, text string) any {
	isUsers := slices.Contains(keys, "json") || slices.Contains(keys, "props") || slices.Contains(keys, "annotations")
	if len(keys) == 0 || isUsers || !slices.Contains(typedFields, keys[len(keys)-1]) || !json.Valid([]byte(text)) {
		return text
	}
	return json.RawMessage(text)
}

func mebibytes(bytes int64) float64 { return float64(bytes) / (1 << 20) }
