package cfapi

import (
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/http"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/rest"
)

// maxUpload is how much of an upload is read at all. Past the bundle's limit
// it is only counted, so that the error can give its size.
const maxUpload = 1 << 30

const sourceMapType = "application/source-map"

// form is an upload as it arrived.
type form struct {
	metadata   fieldSet
	files      []catalog.Module
	sourceMaps []catalog.Module
}

// partCost stands for a part's own memory, so that empty parts are bounded too.
const partCost = 256

func readForm(contentType string, body io.Reader, maxBundle int64) (*form, error) {
	mediaType, params, _ := mime.ParseMediaType(contentType)
	if mediaType != "multipart/form-data" {
		return nil, apierror.Invalid(
			"an upload is multipart/form-data with a metadata part, not %.100q. Deploy with wrangler", mediaType)
	}
	limited := &io.LimitedReader{R: body, N: maxUpload}
	parts := multipart.NewReader(limited, params["boundary"])
	f := new(form)
	var bundle, sourceMaps, names int64
	for {
		part, err := parts.NextRawPart()
		if err == io.EOF {
			break
		}
		if err == nil {
			names += partCost + int64(len(part.FormName()))
			if names > maxBundle {
				return nil, apierror.Invalid("the upload has too many files. Let wrangler bundle them")
			}
			mediaType, _, _ := mime.ParseMediaType(part.Header.Get("Content-Type"))
			switch {
			case part.FormName() == "metadata":
				err = rest.ReadJSON(part, rest.MaxJSONBody, "the upload's metadata", &f.metadata)
			case mediaType == sourceMapType:
				err = readFile(part, mediaType, &f.sourceMaps, &sourceMaps, maxBundle)
			default:
				err = readFile(part, mediaType, &f.files, &bundle, maxBundle)
			}
		}
		if _, known := errors.AsType[*apierror.Error](err); known {
			return nil, err
		}
		if err != nil && limited.N > 0 {
			return nil, apierror.Invalid("the upload was cut short or is malformed: %v", err)
		}
		if err != nil {
			return nil, apierror.BundleTooLarge("upload is over", maxUpload, maxBundle)
		}
	}
	switch {
	case bundle > maxBundle:
		return nil, apierror.BundleTooLarge("bundle is", bundle, maxBundle)
	case sourceMaps > maxBundle:
		return nil, apierror.New(http.StatusRequestEntityTooLarge, apierror.CodeTooLarge,
			"the source maps are %.1f MiB; the limit is %g MiB. Turn off upload_source_maps", mebibytes(sourceMaps),
			mebibytes(maxBundle))
	case f.metadata == nil:
		return nil, apierror.Invalid("the upload has no metadata part")
	}
	return f, nil
}

func readFile(part *multipart.Part, mediaType string, files *[]catalog.Module, total *int64, limit int64) error {
	data, err := io.ReadAll(io.LimitReader(part, limit-*total))
	if err != nil {
		return err
	}
	beyond, err := io.Copy(io.Discard, part)
	*total += int64(len(data)) + beyond
	*files = append(*files, catalog.Module{Name: part.FormName(), Type: mediaType, Content: catalog.Content{Data: data}})
	return err
}

func mebibytes(bytes int64) float64 { return float64(bytes) / (1 << 20) }
