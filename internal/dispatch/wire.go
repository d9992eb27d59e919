package dispatch

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
	"github.com/hearth-workers/hearth/internal/runtime/pool/core"
	"github.com/hearth-workers/hearth/internal/store/blob"
)

// A forwarded request is the visitor's own, with headers added. The entry node sends its head
// and up to relay.Kept bytes of body without asking first. The other node answers with a refusal,
// or runs it. If more body is to come, it says 100 Continue when it accepts.
const (
	kindWorker = "worker"

	// offerHeader is an offerLine.
	offerHeader = "Hearth-Offer"
	// contextHeader is the invocation's context, for a call from a Worker.
	contextHeader = "Hearth-Context"
	// parentHeader is the traceparent of a visitor's request.
	parentHeader = "Hearth-Parent"

	// refusedHeader is the number of the verdict, if the request was refused.
	refusedHeader = "Hearth-Refused"
	// faultHeader is the fault that ended a call from a Worker.
	faultHeader = "Hearth-Fault"
	// startHeader is a Start.
	startHeader = "Hearth-Instance-Start"
)

// These two headers come with every forwarded request, so they are fields between spaces, which
// costs less than JSON. A later release may add fields at the end.

// offerLine says what is to run, and how firmly the node is asked.
type offerLine struct {
	ref     catalog.Ref
	catalog uint64
	offer   admission.Offer
	preview bool
}

func (o offerLine) encode() string {
	return string(o.ref.Worker) + " " + string(o.ref.Manifest) +
		" " + strconv.FormatUint(o.catalog, 10) +
		" " + strconv.Itoa(int(o.offer)) +
		" " + strconv.FormatBool(o.preview) +
		" " + strconv.FormatBool(o.ref.Host)
}

func parseOffer(header string) (offerLine, error) {
	fields := strings.Split(header, " ")
	if len(fields) < 6 {
		return offerLine{}, fmt.Errorf("%s has %d fields, and needs 6", offerHeader, len(fields))
	}
	number, badNumber := strconv.ParseUint(fields[2], 10, 64)
	offer, badOffer := strconv.ParseUint(fields[3], 10, 8)
	preview, badPreview := strconv.ParseBool(fields[4])
	isHost, badRole := strconv.ParseBool(fields[5])
	return offerLine{
		ref:     catalog.Ref{Worker: catalog.WorkerKey(fields[0]), Manifest: blob.ID(fields[1]), Host: isHost},
		catalog: number,
		offer:   admission.Offer(offer),
		preview: preview,
	}, errors.Join(badNumber, badOffer, badPreview, badRole)
}

// Start says what a request found of its instance's start.
type Start struct {
	Warmth core.Warmth
	// Wait is how long the request waited for a start or a thaw.
	Wait time.Duration
	// WaitedForData is set if most of that was for objects or storage, also by way of another Worker.
	WaitedForData bool
	// StartCost and Memory describe the instance.
	StartCost time.Duration
	Memory    int64
	// Took is the time that a node spent on a forwarded request before its response began.
	Took time.Duration
	// Members names the nodes that have hosts of the Worker, if the call ran in a host and there are several.
	Members []string
}

func (s Start) encode() string {
	return string(s.Warmth) +
		" " + strconv.FormatInt(int64(s.Wait), 10) +
		" " + strconv.FormatInt(int64(s.StartCost), 10) +
		" " + strconv.FormatInt(s.Memory, 10) +
		" " + strconv.FormatInt(int64(s.Took), 10) +
		" [" + strings.Join(s.Members, ",") + "]" +
		" " + strconv.FormatBool(s.WaitedForData)
}

func parseStart(header string) (Start, error) {
	fields := strings.Split(header, " ")
	if len(fields) < 7 {
		return Start{}, errNoStart
	}
	wait, badWait := strconv.ParseInt(fields[1], 10, 64)
	cost, badCost := strconv.ParseInt(fields[2], 10, 64)
	memory, badMemory := strconv.ParseInt(fields[3], 10, 64)
	took, badTook := strconv.ParseInt(fields[4], 10, 64)
	if err := errors.Join(badWait, badCost, badMemory, badTook); err != nil {
		return Start{}, err
	}
	return Start{
		Took:          time.Duration(took),
		Warmth:        core.Warmth(fields[0]),
		Wait:          time.Duration(wait),
		StartCost:     time.Duration(cost),
		Memory:        memory,
		Members:       strings.FieldsFunc(fields[5], func(r rune) bool { return strings.ContainsRune("[,]", r) }),
		WaitedForData: fields[6] == "true",
	}, nil
}

var errNoStart = errors.New(startHeader + " is missing, or has too few fields")

func encodeVerdict(verdict admission.Verdict) string { return strconv.Itoa(int(verdict)) }

// parseVerdict takes a refusal that it does not know for Gone, after which any other node may be tried.
func parseVerdict(header string) admission.Verdict {
	number, err := strconv.ParseUint(header, 10, 8)
	verdict := admission.Verdict(number)
	if err != nil || verdict == admission.Accept || verdict > admission.Moved {
		return admission.Gone
	}
	return verdict
}
