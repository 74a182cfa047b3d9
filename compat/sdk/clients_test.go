package sdk

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/stripe/stripe-go/v85"
)

// A client makes one write at the gateway, with its default retries, and returns the id of what it made.
type client struct {
	name string
	call func(t *testing.T, gatewayURL string) (id string, err error)
	// program is what it needs installed.
	program string
}

var clients = []client{
	{name: "stripe-go", call: stripeGo},
	{name: "stripe-node", call: stripeNode, program: "node"},
	{name: "openai-go", call: openAI},
	{name: "curl", call: curl(), program: "curl"},
	{name: "curl-all-errors", call: curl("--retry-all-errors"), program: "curl"},
}

func stripeGo(t *testing.T, gatewayURL string) (string, error) {
	backends := stripe.NewBackendsWithConfig(&stripe.BackendConfig{URL: stripe.String(gatewayURL)})
	client := stripe.NewClient("sk_test_local", stripe.WithBackends(backends))
	charge, err := client.V1Charges.Create(t.Context(), &stripe.ChargeCreateParams{
		Amount: stripe.Int64(2000), Currency: stripe.String("usd"),
	})
	if err != nil {
		return "", err
	}
	return charge.ID, nil
}

func stripeNode(t *testing.T, gatewayURL string) (string, error) {
	if _, err := os.Stat("node_modules/stripe"); err != nil {
		t.Fatal("stripe-node is missing: run npm ci --prefix compat/sdk")
	}
	return run(t, "node", "charge.mjs", gatewayURL)
}

func openAI(t *testing.T, gatewayURL string) (string, error) {
	ctx, key := t.Context(), rand.Text()
	params := openai.ChatCompletionNewParams{Model: "stand-in", Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage("Hello")}}

	client := openai.NewClient(option.WithBaseURL(gatewayURL+"/v1"), option.WithAPIKey("local"))
	completion, err := client.Chat.Completions.New(ctx, params, option.WithHeader("Idempotency-Key", key))
	if err != nil {
		return "", err
	}
	return completion.ID, nil
}

func curl(flags ...string) func(*testing.T, string) (string, error) {
	return func(t *testing.T, gatewayURL string) (string, error) {
		args := []string{"--disable", "--silent", "--show-error", "--noproxy", "*", "--fail", "--retry", "2",
			"-H", "Idempotency-Key: " + rand.Text(), "-d", "amount=2000", gatewayURL + "/v1/charges"}
		out, err := run(t, "curl", append(args, flags...)...)
		return strings.TrimSuffix(strings.TrimPrefix(out, `{"id":"`), `"}`), err
	}
}

func run(t *testing.T, program string, args ...string) (string, error) {
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Env = append(os.Environ(), "XDG_CONFIG_HOME="+t.TempDir()) // stripe-node writes a file there
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%w: %s", err, &stderr)
	}
	return strings.TrimSpace(string(out)), nil
}
