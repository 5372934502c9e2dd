#include "postgres.h"

#include "utils/memutils.h"

#include "net/loop.h"
#include "net/remote.h"
#include "net/token.h"

/* A token is renewed this long before it expires, or halfway through a shorter life. */
#define RENEWAL_MARGIN 300000

/* A second renewal covers an issuer that hands out a cached token about to expire. */
#define MAX_RENEWALS 2

/* Lasts as long as the process. */
typedef struct HeldToken
{
	const char *key;
	MemoryContext context; /* holds the value and the headers; NULL if there is no token */
	const char *value;
	List *headers;
	uint64 serial;
	int64 renew_at;
	int64 expires_at;
} HeldToken;

struct TokenSource
{
	TokenFetch fetch;
	void *arg;
	HeldToken *held;
};

static List *held_tokens;

static HeldToken *
held_token(const char *key)
{
	MemoryContext caller;
	HeldToken *held;
	ListCell *cell;

	foreach(cell, held_tokens)
	{
		if (strcmp(((HeldToken *) lfirst(cell))->key, key) == 0)
			return lfirst(cell);
	}
	caller = MemoryContextSwitchTo(TopMemoryContext);
	held = palloc0(sizeof(HeldToken));
	held->key = pstrdup(key);
	held_tokens = lappend(held_tokens, held);
	MemoryContextSwitchTo(caller);
	return held;
}

TokenSource *
token_source_create(const Server *server, const char *scope, TokenFetch fetch, void *arg)
{
	TokenSource *source = palloc(sizeof(TokenSource));
	const char *options = nodeToString(list_make2(server->options, server_mapping_options(server)));

	*source =
		(TokenSource){fetch, arg, held_token(psprintf("%u %s %s", server->oid, options, scope))};

	/* Only the latest secrets are kept out of messages. */
	if (source->held->value != NULL)
		remote_hide(source->held->value);
	return source;
}

static List *
copy_headers(List *headers)
{
	List *copy = NIL;
	ListCell *cell;

	foreach(cell, headers)
		copy = lappend(copy, pstrdup(lfirst(cell)));
	return copy;
}

static void
keep(HeldToken *held, const Token *token, int64 asked_at)
{
	char *header = endpoint_header("authorization", psprintf("Bearer %s", token->value));
	MemoryContext context =
		AllocSetContextCreate(TopMemoryContext, "rivet token", ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);

	remote_hide(token->value);
	held->value = pstrdup(token->value);
	held->headers = lappend(copy_headers(token->headers), pstrdup(header));
	MemoryContextSwitchTo(caller);

	if (held->context != NULL)
		MemoryContextDelete(held->context);
	held->context = context;
	held->serial++;
	held->expires_at = asked_at + token->lifetime;
	held->renew_at = held->expires_at - Min(RENEWAL_MARGIN, token->lifetime / 2);
}

static void
renew(TokenSource *source)
{
	HeldToken *held = source->held;
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "rivet token fetch", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	int64 asked_at = loop_now();
	Token token = {0};

	if (source->fetch(source->arg, asked_at < held->expires_at, &token))
		keep(held, &token, asked_at);
	else
		held->renew_at = (loop_now() + held->expires_at) / 2;
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
}

List *
token_headers(TokenSource *source, const Endpoint *endpoint, uint64 *serial)
{
	*serial = 0;
	if (source == NULL)
		return NIL;
	endpoint_require_private(endpoint);
	if (loop_now() >= source->held->renew_at)
		renew(source);
	*serial = source->held->serial;
	return copy_headers(source->held->headers);
}

bool
token_refused(TokenSource *source, uint64 serial, Retry *retry)
{
	if (source == NULL || retry->renewals >= MAX_RENEWALS)
		return false;
	retry->renewals++;

	/* Of several calls that were refused together, only the first causes a fetch. */
	if (serial == source->held->serial)
		source->held->renew_at = source->held->expires_at = 0;
	return true;
}
