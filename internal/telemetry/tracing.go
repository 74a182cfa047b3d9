package telemetry

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"strings"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
)

type tracing struct {
	provider *sdktrace.TracerProvider
	tracer   trace.Tracer
}

// newTracing returns nil unless the environment names a collector. The SDK reads the other OTEL_
// variables (sampler, headers, batching, resource) by itself.
func newTracing(ctx context.Context, version string, logger *slog.Logger) (*tracing, error) {
	endpoint := otlpSetting("ENDPOINT")
	if endpoint == "" || strings.EqualFold(setting("OTEL_SDK_DISABLED"), "true") ||
		strings.EqualFold(setting("OTEL_TRACES_EXPORTER"), "none") {
		return nil, nil
	}
	// A platform often sets these variables for every process, so a value that is of no use here
	// must not stop the gateway.
	if strings.EqualFold(otlpSetting("PROTOCOL"), "grpc") {
		logger.Warn("tracing is off: spans are sent over HTTP only; set OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf and name the collector's HTTP port")
		return nil, nil
	}
	if u, err := url.Parse(endpoint); err != nil || u.Host == "" || (u.Scheme != "http" && u.Scheme != "https") {
		logger.Warn("tracing is off: OTEL_EXPORTER_OTLP_ENDPOINT must be a URL that starts with http:// or https://")
		return nil, nil
	}

	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { logger.Warn("tracing failed", "error", err) }))
	exporter, err := otlptracehttp.New(ctx)
	if err != nil {
		return nil, fmt.Errorf("set up tracing from the OTEL_ variables: %w", err)
	}
	service, err := resource.New(ctx,
		resource.WithAttributes(attribute.String("service.name", "onceward"), attribute.String("service.version", version)),
		resource.WithTelemetrySDK(), resource.WithFromEnv())
	if err != nil {
		logger.Warn("part of OTEL_RESOURCE_ATTRIBUTES is left out", "error", err)
	}
	provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter), sdktrace.WithResource(service))
	return &tracing{provider: provider, tracer: provider.Tracer("github.com/onceward/onceward")}, nil
}

func setting(name string) string { return strings.TrimSpace(os.Getenv(name)) }

func otlpSetting(name string) string {
	return cmp.Or(setting("OTEL_EXPORTER_OTLP_TRACES_"+name), setting("OTEL_EXPORTER_OTLP_"+name))
}
