package config

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
)

var (
	reference = regexp.MustCompile(`\$\$\{|\$\{([^}]*)(\}?)`)
	variable  = regexp.MustCompile(`^([A-Za-z_]\w*)(:-(.*))?$`)
	braced    = regexp.MustCompile(`\$\{([^{}\r\n]*)\}`)
	unmask    = strings.NewReplacer("\uE000", "{", "\uE001", "}")
)

// mask swaps the braces of each ${NAME} for private-use characters. As written,
// `upstreams: [${A}, ${B}]` is not valid YAML.
func mask(file []byte) []byte {
	return braced.ReplaceAll(file, []byte("$$\uE000${1}\uE001"))
}

// expand replaces ${NAME} and ${NAME:-default} in one value. $${ stands for ${.
func expand(value string) (string, error) {
	var problems []string
	value = reference.ReplaceAllStringFunc(unmask.Replace(value), func(ref string) string {
		text, err := lookUp(ref)
		if err != nil {
			problems = append(problems, err.Error())
		}
		return text
	})
	if problems != nil {
		return "", errors.New(strings.Join(problems, "; "))
	}
	return value, nil
}

func lookUp(ref string) (string, error) {
	if ref == "$${" {
		return "${", nil
	}
	parts := reference.FindStringSubmatch(ref)
	m := variable.FindStringSubmatch(parts[1])
	if m == nil || parts[2] == "" {
		return "", errors.New("write a variable as ${NAME} or ${NAME:-default}, and a literal ${ as $${")
	}
	name, hasDefault, fallback := m[1], m[2] != "", m[3]
	switch value, set := os.LookupEnv(name); {
	case value != "":
		return value, nil
	case hasDefault:
		return fallback, nil
	case set:
		return "", fmt.Errorf("the environment variable %s is empty", name)
	default:
		return "", fmt.Errorf("the environment variable %s is not set", name)
	}
}
