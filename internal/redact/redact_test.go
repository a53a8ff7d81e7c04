package redact

import "testing"

func TestIsSecretName(t *testing.T) {
	for name, want := range map[string]bool{
		"spring.rabbitmq.password": true, "spring.rabbitmq.passowrd": true, "DB_PASSWORD_PROD": true, "RABBIT_PASS": true,
		"ssl.keyStorePassword": true, "configuration[ssl.keystore.key]": true, "basic.auth.user.info": true,
		"vault.secrets.rabbit": true, "API_KEY": true, "auth.token[0]": true, "clientSecret": true,
		"bindings.password-reset.consumer.concurrency": false, "PASSWORD_RESET_TOPIC": false,
		"producer.routing-key": false, "partition-key-expression": false, "spring.rabbitmq.username": false,
	} {
		if got := IsSecretName(name); got != want {
			t.Errorf("IsSecretName(%q) = %v, want %v", name, got, want)
		}
	}
}

func TestText(t *testing.T) {
	for text, want := range map[string]string{
		"amqp://app:hunter2@host:5672/v":                            "amqp://app:******@host:5672/v",
		"amqp://app:p@s/s:w,rd@host":                                "amqp://app:******@host",
		"app:hunter2@one:5672,app:hunter2@two":                      "app:******@two",
		"app:hunter2@one,amqp://app:hunter2@two":                    "app:******@two",
		"nats://hunter2@host":                                       "nats://******@host",
		`PlainLoginModule required username="a" password="x \" y";`: `PlainLoginModule required username="a" password=******;`,
		`clientSecret='a b' scope=x`:                                `clientSecret=****** scope=x`,
		"Endpoint=sb://h/;SharedAccessKey=abc=;X=1":                 "Endpoint=sb://h/;SharedAccessKey=******;X=1",
		"password:hunter2":                                          "password:******",
		"-----BEGIN EC PRIVATE KEY-----\nabc":                       Mask,
		"one:9092,two:9092":                                         "one:9092,two:9092",
		"payload.key == 'a' ? 1 : 2":                                "payload.key == 'a' ? 1 : 2",
	} {
		if got := Text(text); got != want {
			t.Errorf("Text(%q) = %q, want %q", text, got, want)
		}
	}
}
