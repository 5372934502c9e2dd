#include "postgres.h"

#include "utils/memutils.h"

#include "net/loop.h"
#include "net/remote.h"
#include "net/token.h"

/* A token is renewed this long before it expires, or halfway through a shorter life. */
#define RENEWAL_MARGIN 300000

/* A second renewal covers an issuer that hands out a cached token about to expire. */
#define MAX_RENEWALS 2

struct TokenSource
{
	TokenFetch fetch;
	void *arg;
	MemoryContext context;
	MemoryContext token_context; /* holds the headers; NULL if there is no token */
	List *headers;
	uint64 serial;
	int64 renew_at;
	int64 expires_at;
};

TokenSource *
token_source_create(TokenFetch fetch, void *arg)
{
	TokenSource *source = palloc0(sizeof(TokenSource));

	source->fetch = fetch;
	source->arg = arg;
	source->context = CurrentMemoryContext;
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
keep(TokenSource *source, const Token *token, int64 asked_at)
{
	char *header = endpoint_header("authorization", psprintf("Bearer %s", token->value));
	MemoryContext context =
		AllocSetContextCreate(source->context, "rivet token", ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);

	remote_hide(token->value);
	source->headers = lappend(copy_headers(token->headers), pstrdup(header));
	MemoryContextSwitchTo(caller);

	if (source->token_context != NULL)
		MemoryContextDelete(source->token_context);
	source->token_context = context;
	source->serial++;
	source->expires_at = asked_at + token->lifetime;
	source->renew_at = source->expires_at - Min(RENEWAL_MARGIN, token->lifetime / 2);
}

static void
renew(TokenSource *source)
{
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "rivet token fetch", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	int64 asked_at = loop_now();
	Token token = {0};

	if (source->fetch(source->arg, asked_at < source->expires_at, &token))
		keep(source, &token, asked_at);
	else
		source->renew_at = (loop_now() + source->expires_at) / 2;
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
	if (loop_now() >= source->renew_at)
		renew(source);
	*serial = source->serial;
	return copy_headers(source->headers);
}

bool
token_refused(TokenSource *source, uint64 serial, Retry *retry)
{
	if (source == NULL || retry->renewals >= MAX_RENEWALS)
		return false;
	retry->renewals++;

	/* Of several calls that were refused together, only the first causes a fetch. */
	if (serial == source->serial)
		source->renew_at = source->expires_at = 0;
	return true;
}
