package suggest

import "testing"

func TestNearest(t *testing.T) {
	candidates := []string{"rabbit", "rabbitmq", "kafka", "max-attempts", "to"}
	for word, want := range map[string]string{
		"rabit": "rabbit", "rabbitqm": "rabbit", "RabbitMQ": "rabbitmq", "kakfa": "kafka",
		"maxAtempts": "max-attempts", "too": "to", "pulsar": "", "": "",
	} {
		if got, ok := Nearest(word, candidates); got != want || ok != (want != "") {
			t.Errorf("Nearest(%q) = %q, %v; want %q", word, got, ok, want)
		}
	}
}
