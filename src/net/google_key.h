/*
 * A Google credential file: a service account's key, a gcloud user's refresh token or an external
 * account, and any service accounts that it goes on to impersonate.
 */
#ifndef RIVET_NET_GOOGLE_KEY_H
#define RIVET_NET_GOOGLE_KEY_H

#include <openssl/evp.h>

#include "net/google_federation.h"

#define GOOGLE_TOKEN_URI "https://oauth2.googleapis.com/token"

typedef struct GoogleKey
{
	const char *token_uri;
	const char *quota_project; /* or NULL */
	List *impersonations;	   /* of GoogleImpersonation, in the order of use */

	GoogleFederation *federation; /* NULL unless it is an external account */

	/* A service account. */
	const char *client_email;
	const char *private_key_id; /* or NULL */
	EVP_PKEY *private_key;		/* NULL for the other kinds */

	/* A user. */
	const char *client_id;
	const char *client_secret;
	const char *refresh_token;
} GoogleKey;

/*
 * The key lives in the current memory context. origin is for messages: "option \"json\"". No error
 * quotes the text, which may be secret even if it is no key.
 */
extern GoogleKey *google_key_parse(const char *text, const char *origin);
extern GoogleKey *google_key_read(const char *path);

/* The form to post for a service account's or a user's token. */
extern char *google_key_grant(const GoogleKey *key);

#endif
