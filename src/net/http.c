#include "postgres.h"

#include "utils/memutils.h"

#include "net/http.h"
#include "net/remote.h"
#include "net/transfer.h"

#define MAX_HEADERS ((size_t) 256 * 1024)

/* Few system calls for a large body, from a buffer that still fits the processor's cache. */
#define UPLOAD_BUFFER_SIZE (256 * 1024L)

/* Grows inside libcurl's callbacks, where a StringInfo could raise an error. */
typedef struct Received
{
	MemoryContext context;
	char *data;
	size_t size;
	size_t capacity;
	size_t limit;
	bool overflowed;
} Received;

typedef enum CallState
{
	CALL_IN_FLIGHT,
	CALL_BACKING_OFF, /* until resend_at */
	CALL_ANSWERED
} CallState;

struct HttpCall
{
	HttpRequest request;
	MemoryContext context;
	MemoryContextCallback on_reset;
	CallState state;
	Retry retry;
	int64 resend_at;
	Watch wake; /* ends the caller's loop_wait() when there is something to poll for */

	/* The current try. */
	Transfer transfer;
	struct curl_slist *header_list;
	uint64 token_serial;
	Received headers;
	Received body;
	HttpReply reply;
};

static size_t
receive(char *data, size_t one, size_t size, void *arg)
{
	Received *received = arg;
	size_t needed = received->size + size;

	if (needed > received->limit)
	{
		received->overflowed = true;
		return 0;
	}
	if (needed >= received->capacity)
	{
		size_t capacity = Min(2 * needed, received->limit) + 1;
		char *grown = MemoryContextAllocExtended(received->context, capacity,
												 MCXT_ALLOC_HUGE | MCXT_ALLOC_NO_OOM);

		if (grown == NULL)
			return 0;
		memcpy(grown, received->data, received->size);
		pfree(received->data);
		received->data = grown;
		received->capacity = capacity;
	}
	memcpy(received->data + received->size, data, size);
	received->data[needed] = '\0';
	received->size = needed;
	return size;
}

static void
expect(Received *received, size_t limit)
{
	if (received->data != NULL)
		pfree(received->data);
	*received = (Received){.context = CurrentMemoryContext, .data = pstrdup(""), .limit = limit};
}

static void
close_try(HttpCall *call)
{
	transfer_close(&call->transfer);
	curl_slist_free_all(call->header_list);
	call->header_list = NULL;
}

static void
abandon(void *arg)
{
	HttpCall *call = arg;

	close_try(call);
	loop_remove(&call->wake);
}

static void
do_nothing(void *arg, int events)
{
}

static void
add_header(HttpCall *call, const char *header)
{
	struct curl_slist *list = curl_slist_append(call->header_list, header);

	if (list == NULL)
		ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"));
	call->header_list = list;
}

static void
set_headers(HttpCall *call)
{
	const HttpRequest *request = &call->request;
	List *headers = list_concat(
		token_headers(request->tokens, request->endpoint, &call->token_serial), request->headers);
	ListCell *cell;

	foreach(cell, headers)
		add_header(call, lfirst(cell));

	/* A name without a value removes libcurl's own header. */
	add_header(call, "expect:");
	add_header(call, request->content_type != NULL
						 ? endpoint_header("content-type", request->content_type)
						 : "content-type:");
}

static void
send_request(HttpCall *call)
{
	const HttpRequest *request = &call->request;
	CURL *easy;

	set_headers(call);
	expect(&call->headers, MAX_HEADERS);
	expect(&call->body, request->max_reply);

	transfer_open(&call->transfer, request->endpoint, request->path, &call->wake);
	easy = call->transfer.easy;
	curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, request->method);
	curl_easy_setopt(easy, CURLOPT_USERAGENT, "rivet");
	curl_easy_setopt(easy, CURLOPT_HTTPHEADER, call->header_list);
	curl_easy_setopt(easy, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
	curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, receive);
	curl_easy_setopt(easy, CURLOPT_HEADERDATA, &call->headers);
	curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, receive);
	curl_easy_setopt(easy, CURLOPT_WRITEDATA, &call->body);

	/* libcurl resends by itself when a reused connection dies. */
	curl_easy_setopt(easy, CURLOPT_FRESH_CONNECT, (long) request->once);
	if (strcmp(request->method, "GET") != 0)
	{
		curl_easy_setopt(easy, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t) request->body_size);
		curl_easy_setopt(easy, CURLOPT_POSTFIELDS, request->body != NULL ? request->body : "");
		curl_easy_setopt(easy, CURLOPT_UPLOAD_BUFFERSIZE, UPLOAD_BUFFER_SIZE);
	}
	transfer_start(&call->transfer);
	call->state = CALL_IN_FLIGHT;
}

HttpCall *
http_start(const HttpRequest *request)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "rivet HTTP call", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	HttpCall *call = palloc0(sizeof(HttpCall));

	call->request = *request;
	if (request->max_reply == 0)
		call->request.max_reply = HTTP_DEFAULT_MAX_REPLY;
	if (request->is_transient == NULL)
		call->request.is_transient = http_status_is_transient;
	call->context = context;
	call->on_reset = (MemoryContextCallback){.func = abandon, .arg = call};
	MemoryContextRegisterResetCallback(context, &call->on_reset);
	call->wake.handle = do_nothing;
	loop_add(&call->wake);

	send_request(call);
	MemoryContextSwitchTo(caller);
	return call;
}

static bool
back_off(HttpCall *call, int64 hint, bool timed_out)
{
	int64 delay = call->request.once ? -1 : retry_next_delay(&call->retry, hint, timed_out);

	if (delay < 0)
		return false;
	call->state = CALL_BACKING_OFF;
	call->resend_at = call->wake.deadline = loop_now() + delay;
	return true;
}

static void
judge_failure(HttpCall *call)
{
	const HttpRequest *request = &call->request;
	const NetFailure *failure = &call->transfer.failure;

	if (call->body.overflowed || call->headers.overflowed)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("reply from %s is too large", request->service),
				errdetail("The limit is %zu bytes.",
						  call->body.overflowed ? call->body.limit : call->headers.limit),
				errhint("Check that %s is the right endpoint.", request->endpoint->url));
	if (request->once)
	{
		call->reply = (HttpReply){.body = "", .headers = "", .tries = call->reply.tries};
		call->state = CALL_ANSWERED;
	}
	else if (failure->permanent || !back_off(call, 0, failure->timed_out))
		ereport(
			ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
			errmsg("could not get a reply from %s at %s", request->service, request->endpoint->url),
			errdetail("%s (try %d).", remote_cstring(failure->detail), call->reply.tries),
			errhint("%s", failure->hint));
}

/* Retry-After in milliseconds, or 0. Its other form, a date, reads as 0. */
static int64
retry_hint(const HttpReply *reply)
{
	const char *header = http_reply_header(reply, "retry-after");
	int64 seconds = header != NULL ? strtoi64(header, NULL, 10) : 0;

	return seconds > 0 ? Min(seconds, PG_INT32_MAX) * 1000 : 0;
}

static void
judge_reply(HttpCall *call)
{
	const HttpRequest *request = &call->request;
	HttpReply *reply = &call->reply;

	reply->body = call->body.data;
	reply->size = call->body.size;
	reply->headers = call->headers.data;
	if (reply->status == 401 && token_refused(request->tokens, call->token_serial, &call->retry))
		send_request(call);
	else if (reply->status / 100 == 2 || !request->is_transient(reply) ||
			 !back_off(call, retry_hint(reply), false))
		call->state = CALL_ANSWERED;
}

static void
judge_try(HttpCall *call)
{
	long status = 0;

	if (!call->transfer.failed)
		curl_easy_getinfo(call->transfer.easy, CURLINFO_RESPONSE_CODE, &status);
	close_try(call);
	call->reply.status = (int) status;
	call->reply.tries += Max(call->transfer.requests, 1);
	if (call->transfer.failed)
		judge_failure(call);
	else
		judge_reply(call);
}

const HttpReply *
http_poll(HttpCall *call)
{
	MemoryContext caller = MemoryContextSwitchTo(call->context);

	if (call->state == CALL_IN_FLIGHT && call->transfer.done)
		judge_try(call);
	if (call->state == CALL_BACKING_OFF && loop_now() >= call->resend_at)
		send_request(call);
	MemoryContextSwitchTo(caller);
	return call->state == CALL_ANSWERED ? &call->reply : NULL;
}

const HttpReply *
http_wait(HttpCall *call)
{
	const HttpReply *reply;

	while ((reply = http_poll(call)) == NULL)
		loop_wait(PG_INT64_MAX);
	return reply;
}

void
http_end(HttpCall *call)
{
	MemoryContextDelete(call->context);
}

HttpReply *
http_reply_copy(const HttpReply *reply)
{
	HttpReply *copy = palloc(sizeof(HttpReply));

	*copy = *reply;
	copy->body = memcpy(palloc(reply->size + 1), reply->body, reply->size + 1);
	copy->headers = pstrdup(reply->headers);
	return copy;
}

HttpReply *
http_perform(const HttpRequest *request)
{
	HttpCall *call = http_start(request);
	HttpReply *reply = http_reply_copy(http_wait(call));

	http_end(call);
	return reply;
}

char *
http_reply_header(const HttpReply *reply, const char *name)
{
	size_t length = strlen(name);

	for (const char *line = reply->headers; (line = strchr(line, '\n')) != NULL;)
	{
		line++;
		if (pg_strncasecmp(line, name, length) == 0 && line[length] == ':')
		{
			const char *value = line + length + 1;

			value += strspn(value, " \t");
			return pnstrdup(value, strcspn(value, "\r\n"));
		}
	}
	return NULL;
}

bool
http_status_is_transient(const HttpReply *reply)
{
	return reply->status == 408 || reply->status == 429 ||
		   (reply->status >= 500 && reply->status != 501);
}

int
http_sqlstate(int status)
{
	switch (status)
	{
		case 400:
			return ERRCODE_INVALID_PARAMETER_VALUE;
		case 401:
			return ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION;
		case 403:
			return ERRCODE_INSUFFICIENT_PRIVILEGE;
		case 404:
			return ERRCODE_UNDEFINED_OBJECT;
		case 409:
			return ERRCODE_DUPLICATE_OBJECT;
		case 413:
			return ERRCODE_PROGRAM_LIMIT_EXCEEDED;
		case 429:
			return ERRCODE_INSUFFICIENT_RESOURCES;
		case 0:
		case 408:
		case 502:
		case 503:
		case 504:
			return ERRCODE_CONNECTION_FAILURE;
		default:
			return ERRCODE_FDW_ERROR;
	}
}
