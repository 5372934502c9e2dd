/*
 * upload.c
 *		Google's resumable uploads.
 *
 * The buffer starts at the first byte that the service has not confirmed.  One request is in
 * flight at a time: for a session, for a chunk from the buffer's start, or to ask what was kept.
 * New bytes go behind the chunk meanwhile.  The service ignores bytes that it has already, so
 * http.c may repeat a chunk whose connection broke.
 */
#include "postgres.h"

#include "port/pg_bswap.h"
#include "port/pg_crc32c.h"
#include "utils/memutils.h"

#include "base/compat.h"
#include "base/text.h"
#include "bigquery/client.h"
#include "bigquery/upload.h"
#include "net/loop.h"
#include "net/remote.h"
#include "row/run.h"

/* Every chunk but the last must be a multiple of 256 KiB. */
#define CHUNK_SIZE ((size_t) 32 * 256 * 1024)
#define BUFFER_SIZE (2 * CHUNK_SIZE)

#define STATUS_GO_ON 308

typedef enum Step
{
	STEP_OPEN,
	STEP_SEND,
	STEP_ASK,
	STEP_ENDED,
} Step;

struct Upload
{
	UploadTarget target;
	MemoryContext context;
	char *session; /* the path and query of its URL, which is a secret */

	char *buffer;
	size_t buffered;
	int64 confirmed;
	int64 offered; /* the service cannot have more */
	pg_crc32c crc;
	bool finishing;
	UploadResult result;

	Step step;
	MemoryContext step_context;
	HttpCall *call; /* NULL while the step waits for bytes, or until `due` */
	int64 due;
	Retry retry;
	bool closed; /* the last chunk has gone out */
};

Upload *
upload_start(const UploadTarget *target)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "rivet upload", ALLOCSET_SMALL_SIZES);
	Upload *upload = MemoryContextAllocZero(context, sizeof(Upload));

	upload->target = *target;
	upload->context = context;
	upload->step_context =
		AllocSetContextCreate(context, "rivet upload step", ALLOCSET_DEFAULT_SIZES);
	upload->buffer = MemoryContextAlloc(context, BUFFER_SIZE);
	INIT_CRC32C(upload->crc);
	return upload;
}

ErrorData *
upload_loss(const char *service, const char *name, const HttpReply *reply)
{
	ErrorData *error = palloc0(sizeof(ErrorData));

	error->elevel = ERROR;
	error->sqlerrcode = ERRCODE_CONNECTION_FAILURE;
	error->message = psprintf("%s lost the upload to \"%s\"", service, name);
	error->detail = bigquery_reply_detail(service, reply);
	error->hint = pstrdup("Run the job again.");
	return error;
}

pg_noreturn static void
reject_reply(const Upload *upload, const char *detail)
{
	ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
			errmsg("could not upload to \"%s\"", upload->target.name),
			errdetail_internal("%s", detail),
			errhint("Check the server's endpoint for %s, and any proxy on the way to it.",
					upload->target.opening.service));
}

/* A chunk is not sent again before asking how much of it arrived. */
static bool
never_transient(const HttpReply *reply)
{
	return false;
}

static HttpRequest
session_request(Upload *upload)
{
	const HttpRequest *opening = &upload->target.opening;
	size_t size = upload->step == STEP_ASK ? 0 : upload->finishing ? upload->buffered : CHUNK_SIZE;
	long long first = upload->confirmed;
	long long end = first + (long long) size;
	bool closes = upload->finishing && upload->step == STEP_SEND;
	char *range = psprintf("bytes %s/%s", size > 0 ? psprintf("%lld-%lld", first, end - 1) : "*",
						   closes ? psprintf("%lld", end) : "*");
	List *headers = list_make1(endpoint_header("content-range", range));

	if (closes && upload->target.checksum)
		headers = lappend(headers, psprintf("x-goog-hash: crc32c=%s", upload->result.crc32c));
	upload->closed |= closes;
	upload->offered = Max(upload->offered, end);
	return (HttpRequest){
		.service = opening->service,
		.endpoint = opening->endpoint,
		.method = "PUT",
		.path = upload->session,
		.tokens = opening->tokens,
		.headers = headers,
		.body = upload->buffer,
		.body_size = size,
		.is_transient = never_transient,
	};
}

static void
end_with(Upload *upload, const HttpReply *reply)
{
	if (reply->status / 100 == 2 && !upload->closed)
		reject_reply(upload, "The service ended the upload before its last chunk.");
	if (upload->finishing)
	{
		upload->result.reply = reply;
		upload->step = STEP_ENDED;
	}
	else if (upload->result.lost)
		ThrowErrorData(upload_loss(upload->target.opening.service, upload->target.name, reply));
	else
		upload->target.raise(reply, upload->target.name);
}

/* Returns false if the retries have run out. */
static bool
retry_with(Upload *upload, Step step)
{
	int64 delay = retry_next_delay(&upload->retry, 0, false);

	upload->step = step;
	upload->due = loop_now() + delay;
	return delay >= 0;
}

/* Requests stay with the endpoint that we were given, whichever host the URL names. */
static void
take_session(Upload *upload, const HttpReply *reply)
{
	const char *url = http_reply_header(reply, "location");
	const char *host = url != NULL ? strstr(url, "://") : NULL;
	const char *path = host != NULL ? strchr(host + strlen("://"), '/') : NULL;
	const char *id;

	if (path == NULL)
		reject_reply(upload, "The reply names no upload session.");
	id = strstr(path, "upload_id=");
	id = id != NULL ? id + strlen("upload_id=") : path;
	remote_hide(pnstrdup(id, strcspn(id, "&")));
	upload->session = MemoryContextStrdup(upload->context, path);
	upload->offered = 0;
	upload->step = STEP_SEND;
}

static int64
bytes_kept(const Upload *upload, const HttpReply *reply)
{
	static const char prefix[] = "bytes=0-";
	const char *range = http_reply_header(reply, "range");
	int64 last = -1;
	char *rest = "";

	if (range != NULL && strncmp(range, prefix, strlen(prefix)) == 0)
		last = strtoi64(range + strlen(prefix), &rest, 10);
	if (*rest != '\0' || last < upload->confirmed - 1 || last >= upload->offered)
		reject_reply(upload, psprintf("The service reports the range \"%s\", but it had confirmed "
									  "%lld bytes and was sent %lld.",
									  remote_cstring(range), (long long) upload->confirmed,
									  (long long) upload->offered));
	return last + 1;
}

static void
go_on(Upload *upload, const HttpReply *reply)
{
	size_t gained = bytes_kept(upload, reply) - upload->confirmed;

	if (gained > 0)
	{
		upload->buffered -= gained;
		memmove(upload->buffer, upload->buffer + gained, upload->buffered);
		upload->confirmed += (int64) gained;
		upload->retry = (Retry){0};
	}
	else if (upload->step == STEP_SEND && !retry_with(upload, STEP_SEND))
		reject_reply(upload, "The service keeps none of the bytes that it is sent.");
	upload->step = STEP_SEND;
}

/* Chooses the next step.  Returns false if the reply is the last word. */
static bool
follow(Upload *upload, const HttpReply *reply)
{
	bool succeeded = reply->status / 100 == 2;

	if (upload->step == STEP_OPEN)
	{
		if (succeeded)
			take_session(upload, reply);
		return succeeded;
	}
	if (reply->status == STATUS_GO_ON)
	{
		go_on(upload, reply);
		return true;
	}
	if (reply->status == 404 || reply->status == 410)
	{
		/* Starting over needs every byte. */
		upload->result.lost = upload->confirmed > 0 || !retry_with(upload, STEP_OPEN);
		return !upload->result.lost;
	}
	return !succeeded && upload->target.opening.is_transient(reply) && retry_with(upload, STEP_ASK);
}

static bool
has_work(const Upload *upload)
{
	return upload->finishing || upload->step == STEP_ASK || upload->buffered >= CHUNK_SIZE;
}

/* Acts on a reply that has come, and starts the request that is due. */
static void
advance(Upload *upload)
{
	MemoryContext caller = MemoryContextSwitchTo(upload->step_context);
	const HttpReply *reply = upload->call != NULL ? http_poll(upload->call) : NULL;

	if (reply != NULL)
	{
		upload->result.repeated |= upload->closed && (reply->tries > 1 || reply->status >= 500);
		if (!follow(upload, reply))
			end_with(upload, reply);
		upload->call = NULL;
	}
	if (upload->call == NULL && upload->step != STEP_ENDED && has_work(upload) &&
		loop_now() >= upload->due)
	{
		HttpRequest request;

		MemoryContextReset(upload->step_context);
		request = upload->step == STEP_OPEN ? upload->target.opening : session_request(upload);
		upload->call = http_start(&request);
	}
	MemoryContextSwitchTo(caller);
}

static void
wait_and_advance(Upload *upload)
{
	loop_wait(upload->call != NULL ? PG_INT64_MAX : upload->due);
	advance(upload);
}

void
upload_turn(Upload *upload)
{
	if (upload->call == NULL && !has_work(upload))
		return;
	loop_turn();
	advance(upload);
}

void
upload_append(Upload *upload, const char *data, size_t size)
{
	if (upload->target.checksum)
		COMP_CRC32C(upload->crc, data, size);
	run_totals.bytes += (int64) size;

	while (size > 0)
	{
		size_t part = Min(size, BUFFER_SIZE - upload->buffered);

		if (part == 0)
		{
			wait_and_advance(upload);
			continue;
		}
		memcpy(upload->buffer + upload->buffered, data, part);
		upload->buffered += part;
		data += part;
		size -= part;
		upload_turn(upload);
	}
}

static char *
checksum_text(pg_crc32c crc)
{
	FIN_CRC32C(crc);
	crc = pg_hton32(crc);
	return text_base64(&crc, sizeof(crc));
}

UploadResult
upload_finish(Upload *upload)
{
	UploadResult result;

	upload->finishing = true;
	upload->result.name = upload->target.name;
	upload->result.owner = upload->target.owner;
	upload->result.size = upload->confirmed + (int64) upload->buffered;
	upload->result.crc32c = upload->target.checksum ? checksum_text(upload->crc) : NULL;
	advance(upload);
	while (upload->step != STEP_ENDED)
		wait_and_advance(upload);

	result = upload->result;
	result.reply = http_reply_copy(result.reply);
	MemoryContextDelete(upload->context);
	return result;
}
