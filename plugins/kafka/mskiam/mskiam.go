// Package mskiam lets the Kafka binder log in to Amazon MSK with IAM. The plugin program has
// it. An application that links the binder imports it for its effect, and so links the AWS SDK:
//
//	import _ "github.com/streamhost/streamhost/plugins/kafka/mskiam"
package mskiam

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/aws/aws-msk-iam-sasl-signer-go/signer"
	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/streamhost/streamhost/plugins/kafka/internal/login"
	"github.com/streamhost/streamhost/sdk"
)

func init() {
	login.NewIAMSigner = func(options login.IAM) login.IAMSigner { return (&account{IAM: options}).sign }
}

// account keeps the AWS configuration, whose cache spares each login a request for credentials.
type account struct {
	login.IAM

	mu     sync.Mutex
	loaded *aws.Config
}

func (a *account) sign(ctx context.Context, region string) (string, error) {
	settings, err := a.load(ctx, region)
	if err != nil {
		return "", err
	}
	token, _, err := signer.GenerateAuthTokenFromCredentialsProvider(ctx, cmp.Or(region, settings.Region), settings.Credentials)
	if err != nil {
		return "", fmt.Errorf("no AWS credentials (%w); check AWS_ACCESS_KEY_ID, or awsProfileName and awsRoleArn in sasl.jaas.config", err)
	}
	return token, nil
}

// renewEarly keeps a token from being signed with credentials that are about to end.
func renewEarly(o *aws.CredentialsCacheOptions) { o.ExpiryWindow = 2 * time.Minute }

func (a *account) load(ctx context.Context, region string) (*aws.Config, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.loaded != nil {
		return a.loaded, nil
	}
	settings, err := config.LoadDefaultConfig(ctx,
		config.WithSharedConfigProfile(a.Profile), config.WithDefaultRegion(region), config.WithCredentialsCacheOptions(renewEarly))
	switch {
	case err != nil:
		return nil, fmt.Errorf("%w: check awsProfileName in sasl.jaas.config, and the AWS configuration: %w", sdk.ErrInvalid, err)
	case settings.Region == "":
		return nil, fmt.Errorf("%w: the broker's host name shows no AWS region; set AWS_REGION", sdk.ErrInvalid)
	}
	if a.RoleARN != "" {
		client := sts.NewFromConfig(settings, func(o *sts.Options) { o.Region = cmp.Or(a.STSRegion, o.Region) })
		settings.Credentials = aws.NewCredentialsCache(stscreds.NewAssumeRoleProvider(client, a.RoleARN, func(o *stscreds.AssumeRoleOptions) {
			o.RoleSessionName = a.SessionName
			if a.ExternalID != "" {
				o.ExternalID = &a.ExternalID
			}
		}), renewEarly)
	}
	a.loaded = &settings
	return a.loaded, nil
}
