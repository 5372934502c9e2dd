/* What the token services of OAuth 2.0 have in common. */
#ifndef RIVET_NET_OAUTH_H
#define RIVET_NET_OAUTH_H

#include "net/http.h"

#define OAUTH_MAX_REPLY ((size_t) 256 * 1024)

/* In seconds. A token is trusted no longer than this, whatever its issuer says. */
#define OAUTH_MAX_LIFETIME 3600

/* A request that posts the form, lacking only its endpoint and path. `early` is TokenFetch's. */
extern HttpRequest oauth_request(const char *service, const char *form, bool early);

/* A form's value, and the header that authenticates a client. Both keep the secret out of messages.
 */
extern char *oauth_escape_secret(const char *secret);
extern char *oauth_basic_header(const char *client_id, const char *secret);

extern bool oauth_is_transient(const HttpReply *reply);

/* Sets the token's value and lifetime. Returns false if the reply holds no token. */
extern bool oauth_read_token(const HttpReply *reply, Token *token);

/* Why no token was given, fit for a message. Nothing else of the reply is, as it may be secret. */
typedef struct OAuthRefusal
{
	int sqlstate;
	const char *code; /* "invalid_client", or "" */
	const char *reason;
	const char *detail; /* a sentence with the status and both of those */
} OAuthRefusal;

/* `issuer` is "token service", say. */
extern OAuthRefusal oauth_refusal(const char *issuer, const HttpReply *reply);

#endif
