package ring_test

import (
	"fmt"
	"log"

	"github.com/hearth-workers/hearth/ring"
)

func exampleRing() *ring.Ring {
	r, err := ring.New(ring.Rendezvous, []ring.Server{
		{Name: "ash", Weight: 2, Features: []string{"ssd"}},
		{Name: "birch"},
		{Name: "cedar", Features: []string{"ssd", "gpu"}},
	})
	if err != nil {
		log.Fatal(err)
	}
	return r
}

func ExampleRing_Pick() {
	fmt.Println(exampleRing().Pick("/logo.png"))
	// Output: ash true
}

func ExampleRing_Walk() {
	for server := range exampleRing().Walk("/logo.png") {
		fmt.Println("try", server)
	}
	// Output:
	// try ash
	// try cedar
	// try birch
}

func ExampleRing_Having() {
	gpus := exampleRing().Having("gpu")
	fmt.Println(gpus.Pick("/logo.png"))
	// Output: cedar true
}

func ExamplePointsForError() {
	points := ring.PointsForError(300, 0.01)
	fmt.Println(points, "points each give 300 servers an error of 1%")
	// Output: 9967 points each give 300 servers an error of 1%
}
