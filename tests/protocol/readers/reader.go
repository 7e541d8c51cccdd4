// Reads lines as a Go server might, and prints each one's value and the call that a struct makes of it.
package main

import (
	"encoding/json"
	"os"
)

type call struct {
	Method string `json:"method"`
	Params struct {
		Name      string `json:"name"`
		Arguments any    `json:"arguments"`
	} `json:"params"`
}

func main() {
	decoder, encoder := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for decoder.More() {
		var line json.RawMessage
		var typed call
		var value any
		if decoder.Decode(&line) != nil || json.Unmarshal(line, &value) != nil {
			os.Exit(1)
		}
		json.Unmarshal(line, &typed) // a field of another type stays empty
		encoder.Encode(map[string]any{"value": value, "call": typed})
	}
}
