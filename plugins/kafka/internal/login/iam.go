package login

import (
	"cmp"
	"context"
	"regexp"

	"github.com/IBM/sarama"
)

// IAM holds the options of Amazon's login module.
type IAM struct{ Profile, RoleARN, SessionName, ExternalID, STSRegion string }

// IAMSigner makes a token for a region, or for the configured one if that is empty.
type IAMSigner func(ctx context.Context, region string) (token string, err error)

// NewIAMSigner is set by the package mskiam, so that only programs which import that link the AWS SDK.
var NewIAMSigner func(IAM) IAMSigner

var mskHost = regexp.MustCompile(`\.kafka(?:-serverless)?\.([a-z0-9-]+)\.amazonaws\.com(?:\.cn)?$`)

// newIAM uses OAUTHBEARER, by which MSK takes IAM logins from all clients but Java's.
func newIAM(module module) (*Login, error) {
	if NewIAMSigner == nil {
		return nil, invalid(`sasl.mechanism: a program that links this binder needs, for IAM: import _ "github.com/streamhost/streamhost/plugins/kafka/mskiam"`)
	}
	sign := NewIAMSigner(IAM{
		Profile: module.take("awsProfileName"), RoleARN: module.take("awsRoleArn"), ExternalID: module.take("awsRoleExternalId"),
		SessionName: cmp.Or(module.take("awsRoleSessionName"), "streamhost"), STSRegion: module.take("awsStsRegion"),
	})
	if module.take("awsRoleAccessKeyId") != "" { // ignoring it would log in as someone else
		return nil, invalid("sasl.jaas.config: awsRoleAccessKeyId is not supported; put the keys in a profile, and name that in awsProfileName")
	}
	return &Login{
		Mechanism: sarama.SASLTypeOAuth,
		Begin: func(ctx context.Context, host string) (Conversation, error) {
			region := ""
			if match := mskHost.FindStringSubmatch(host); match != nil {
				region = match[1]
			}
			token, err := sign(ctx, region)
			return bearer(token, ""), err
		},
		Refused: func(string) string {
			return "the AWS credentials (AWS_ACCESS_KEY_ID, or awsProfileName and awsRoleArn in sasl.jaas.config), and that their policy allows kafka-cluster:Connect"
		},
	}, nil
}
