package login

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/IBM/sarama"
	krbclient "github.com/jcmturner/gokrb5/v8/client"
	krbconfig "github.com/jcmturner/gokrb5/v8/config"
	"github.com/jcmturner/gokrb5/v8/credentials"
	"github.com/jcmturner/gokrb5/v8/iana/nametype"
	"github.com/jcmturner/gokrb5/v8/keytab"
	"github.com/jcmturner/gokrb5/v8/krberror"
	"github.com/jcmturner/gokrb5/v8/messages"
	"github.com/jcmturner/gokrb5/v8/types"

	"github.com/streamhost/streamhost/sdk/credential"
)

// kerberos gets tickets. It reads its files anew for each, so that they can be replaced.
type kerberos struct {
	service, principal  string
	keyTab, ticketCache string // it has one of them
}

func newKerberos(p Properties, module module, log *slog.Logger) (*Login, error) {
	k := kerberos{
		service: cmp.Or(p.ServiceName, module.take("serviceName")), principal: module.take("principal"),
		keyTab: strings.TrimPrefix(module.take("keyTab"), "file:"),
	}
	cache := cmp.Or(module.take("ticketCache"), os.Getenv("KRB5CCNAME"), "/tmp/krb5cc_"+strconv.Itoa(os.Getuid()))
	useCache := module.takeSwitch("useTicketCache")
	if strings.EqualFold(module.take("useKeyTab"), "false") {
		k.keyTab = ""
	}
	module.drop("storeKey", "doNotPrompt", "refreshKrb5Config", "renewTGT", "renewTicket", "client", "debug")
	switch {
	case k.keyTab == "" && useCache:
		k.ticketCache = strings.TrimPrefix(cache, "FILE:")
	case k.keyTab == "" || k.principal == "":
		return nil, invalid(`GSSAPI needs a login in sasl.jaas.config such as: Krb5LoginModule required useKeyTab=true keyTab="..." principal="...";`)
	}
	if k.service == "" {
		return nil, invalid("set sasl.kerberos.service.name to the first part of the brokers' principals, which is usually kafka")
	}
	var byHost sync.Map
	tickets := func(host string) *credential.Cache[*ticket] {
		held, _ := byHost.LoadOrStore(host, &credential.Cache[*ticket]{Log: log, Fetch: func(context.Context) (*ticket, time.Time, error) {
			t, err := k.ticketFor(host)
			if err != nil {
				return nil, time.Time{}, err
			}
			return t, t.reply.DecryptedEncPart.EndTime, nil
		}})
		return held.(*credential.Cache[*ticket])
	}
	return &Login{
		Mechanism: sarama.SASLTypeGSSAPI,
		Begin: func(ctx context.Context, host string) (Conversation, error) {
			t, err := tickets(host).Get(ctx)
			return t.present, err
		},
		Refused: func(host string) string {
			tickets(host).Refused()
			return "sasl.kerberos.service.name, the principal in sasl.jaas.config, and this machine's clock"
		},
	}, nil
}

// ticketFor makes each request itself, since the library's own way hides when a ticket ends.
func (k kerberos) ticketFor(host string) (*ticket, error) {
	config, err := krbconfig.Load(cmp.Or(os.Getenv("KRB5_CONFIG"), "/etc/krb5.conf"))
	if _, skipped := errors.AsType[krbconfig.UnsupportedDirective](err); err != nil && !skipped {
		return nil, invalid("set KRB5_CONFIG to the realm's krb5.conf: %w", err)
	}
	logIn := k.logInWithKeyTab
	if k.keyTab == "" {
		logIn = k.readTicketCache
	}
	client, granted, key, err := logIn(config)
	if err != nil {
		return nil, err
	}
	defer client.Destroy()
	realm, path := client.Credentials.Domain(), []string{k.service + "/" + host}
	brokers := cmp.Or(config.ResolveRealm(host), realm)
	if brokers != realm {
		path = []string{"krbtgt/" + brokers, path[0]}
	}
	var reply messages.TGSRep
	for _, name := range path {
		if _, reply, err = client.TGSREQGenerateAndExchange(types.NewPrincipalName(nametype.KRB_NT_PRINCIPAL, name), realm, granted, key, false); err != nil {
			return nil, explainKDC(err, "a ticket for "+name, "sasl.kerberos.service.name and the host name in brokers")
		}
		realm, granted, key = brokers, reply.Ticket, reply.DecryptedEncPart.Key
	}
	return &ticket{reply: reply, realm: client.Credentials.Domain()}, nil
}

func (k kerberos) logInWithKeyTab(config *krbconfig.Config) (client *krbclient.Client, granted messages.Ticket, key types.EncryptionKey, err error) {
	keys, err := keytab.Load(k.keyTab)
	if err != nil {
		return nil, granted, key, invalid("keyTab in sasl.jaas.config: %w", unreadable(err))
	}
	name, realm, _ := strings.Cut(k.principal, "@")
	realm = cmp.Or(realm, config.LibDefaults.DefaultRealm)
	client = krbclient.NewWithKeytab(name, realm, keys, config, krbclient.DisablePAFXFAST(true)) // which Active Directory lacks
	var reply messages.ASRep
	request, err := messages.NewASReqForTGT(realm, config, client.Credentials.CName())
	if err == nil {
		reply, err = client.ASExchange(realm, request, 0)
	}
	if err != nil {
		return nil, granted, key, explainKDC(err, "a login as "+k.principal, "keyTab and principal in sasl.jaas.config")
	}
	return client, reply.Ticket, reply.DecryptedEncPart.Key, nil
}

func (k kerberos) readTicketCache(config *krbconfig.Config) (client *krbclient.Client, granted messages.Ticket, key types.EncryptionKey, err error) {
	// The errors are not the configuration's, since kinit may be about to write the file.
	const advice = "run kinit, or check ticketCache in sasl.jaas.config, which must be a file"
	defer func() {
		if recover() != nil { // the library reads past the end of a short file
			err = errors.New("the ticket cache is cut short; " + advice)
		}
	}()
	cache, err := credentials.LoadCCache(k.ticketCache)
	if err != nil {
		return nil, granted, key, fmt.Errorf("the ticket cache: %w; %s", unreadable(err), advice)
	}
	realm, owner := cache.GetClientRealm(), cache.GetClientPrincipalName().PrincipalNameString()
	if k.principal != "" && k.principal != owner && k.principal != owner+"@"+realm {
		return nil, granted, key, invalid("the ticket cache is that of %s@%s; check principal and ticketCache in sasl.jaas.config", owner, realm)
	}
	entry, found := cache.GetEntry(types.NewPrincipalName(nametype.KRB_NT_SRV_INST, "krbtgt/"+realm))
	if !found || time.Now().After(entry.EndTime) || granted.Unmarshal(entry.Ticket) != nil {
		return nil, granted, key, errors.New("the ticket cache has no valid ticket; " + advice)
	}
	client, err = krbclient.NewFromCCache(cache, config, krbclient.DisablePAFXFAST(true))
	return client, granted, entry.Key, err
}

// unreadable hides the library's errors about a file's content, which quote its keys.
func unreadable(err error) error {
	if _, ok := errors.AsType[*fs.PathError](err); ok {
		return err
	}
	return errors.New("the file is damaged, or of another kind")
}

func explainKDC(err error, what, settings string) error {
	if failure, ok := errors.AsType[krberror.Krberror](err); ok && failure.RootCause == krberror.NetworkingError {
		return fmt.Errorf("no answer from the KDC for %s (%w); start it, or check the realm in krb5.conf", what, err)
	}
	return invalid("Kerberos refused %s (%w); check %s", what, err, settings)
}

// ticket is for one broker. It is the [sarama.KerberosClient] of sarama's GSSAPI conversation.
type ticket struct {
	reply messages.TGSRep
	realm string
}

func (t *ticket) present(broker *sarama.Broker, exchange Exchange) error {
	auth := sarama.GSSAPIKerberosAuth{
		Config:                &sarama.GSSAPIConfig{},
		NewKerberosClientFunc: func(*sarama.GSSAPIConfig) (sarama.KerberosClient, error) { return t, nil },
	}
	return auth.AuthorizeV2(broker, func(message []byte) (*sarama.SaslAuthenticateResponse, error) {
		answer, err := exchange(message)
		return &sarama.SaslAuthenticateResponse{SaslAuthBytes: answer}, err
	})
}

func (t *ticket) GetServiceTicket(string) (messages.Ticket, types.EncryptionKey, error) {
	return t.reply.Ticket, t.reply.DecryptedEncPart.Key, nil
}

func (t *ticket) Domain() string             { return t.realm }
func (t *ticket) CName() types.PrincipalName { return t.reply.CName }
func (t *ticket) Login() error               { return nil }
func (t *ticket) Destroy()                   {}
