/*
 * One HTTP/2 connection and its streams.
 *
 * nghttp2 never holds a pointer to a call: callbacks find it by stream id, so a call can be freed
 * at any moment. A connection is freed only by its own handler or with its channel.  One that is
 * sound and quiet by then is parked instead, for the next channel to the same endpoint.
 */
#include "postgres.h"

#include <nghttp2/nghttp2.h>
#include <openssl/ssl.h>

#include "storage/latch.h"
#include "utils/memutils.h"

#include "net/grpc_internal.h"

#define FRAME_HEADER_SIZE 9
#define MAX_DATA_FRAME 16384

/* Frames are gathered up to here for one write. The last may end beyond it. */
#define OUTPUT_TARGET ((size_t) 256 * 1024)

#define READ_SIZE (64 * 1024)

/* After this much, other sockets and the caller get their turn. */
#define MAX_BYTES_PER_EVENT ((size_t) 1024 * 1024)

/* A firewall may forget an idle connection without a word. */
#define MAX_PARKED_MS 30000

struct GrpcConnection
{
	dlist_node node; /* among its channel's, or the parked ones */
	char *peer;		 /* the endpoint, and whom it was trusted by */
	int64 parked_at;
	Transfer transfer;
	Watch watch;
	nghttp2_session *session;
	dlist_head calls;
	bool connected;
	bool greeted;	   /* the peer has shown that it speaks HTTP/2 */
	bool retired;	   /* takes no new calls */
	bool pinged;	   /* and nothing has arrived since */
	bool write_failed; /* reading goes on: the reason may be waiting there */
	size_t output_start;
	size_t output_end;
	uint8 output[OUTPUT_TARGET + FRAME_HEADER_SIZE + MAX_DATA_FRAME];
};

/* Newest first.  There are never more than were once in use together. */
static dlist_head parked = DLIST_STATIC_INIT(parked);

static GrpcCall *
find_call(GrpcConnection *connection, int32 stream_id)
{
	dlist_iter iter;

	dlist_foreach(iter, &connection->calls)
	{
		GrpcCall *call = dlist_container(GrpcCall, node, iter.cur);

		if (call->stream_id == stream_id)
			return call;
	}
	return NULL;
}

/* Has the loop run the connection's handler at its next turn. */
static void
wake(GrpcConnection *connection)
{
	connection->watch.deadline = loop_now();
}

static void
detach(GrpcCall *call)
{
	wake(call->connection);
	dlist_delete(&call->node);
	call->connection = NULL;
}

static void
put(GrpcConnection *connection, const uint8 *data, size_t size)
{
	memcpy(connection->output + connection->output_end, data, size);
	connection->output_end += size;
}

static ssize_t
on_send(nghttp2_session *session, const uint8 *data, size_t size, int flags, void *arg)
{
	GrpcConnection *connection = arg;

	if (connection->output_end >= OUTPUT_TARGET)
		return NGHTTP2_ERR_WOULDBLOCK;
	size = Min(size, OUTPUT_TARGET - connection->output_end);
	put(connection, data, size);
	return (ssize_t) size;
}

/* Says how long the next DATA frame is; on_send_data() follows at once and writes it. */
static ssize_t
on_want_data(nghttp2_session *session, int32 stream_id, uint8 *buffer, size_t size, uint32 *flags,
			 nghttp2_data_source *source, void *arg)
{
	const GrpcCall *call = find_call(arg, stream_id);

	if (call == NULL || (call->unsent == 0 && !call->send_closed))
		return NGHTTP2_ERR_DEFERRED;
	size = Min(Min(size, MAX_DATA_FRAME), call->unsent);
	*flags |= NGHTTP2_DATA_FLAG_NO_COPY;
	if (call->send_closed && size == call->unsent)
		*flags |= NGHTTP2_DATA_FLAG_EOF;
	return (ssize_t) size;
}

static int
on_send_data(nghttp2_session *session, nghttp2_frame *frame, const uint8 *header, size_t size,
			 nghttp2_data_source *source, void *arg)
{
	GrpcConnection *connection = arg;
	GrpcCall *call = find_call(connection, frame->hd.stream_id);

	if (call == NULL)
		return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
	put(connection, header, FRAME_HEADER_SIZE);
	call->unsent -= size;
	call->moved = true;
	while (size > 0)
	{
		GrpcOutgoing *next = dlist_head_element(GrpcOutgoing, node, &call->outgoing);
		bool in_prefix = next->sent < GRPC_PREFIX_SIZE;
		size_t end = GRPC_PREFIX_SIZE + next->size;
		size_t piece = Min(size, (in_prefix ? GRPC_PREFIX_SIZE : end) - next->sent);

		put(connection,
			in_prefix ? next->prefix + next->sent : next->data + (next->sent - GRPC_PREFIX_SIZE),
			piece);
		size -= piece;
		next->sent += piece;
		if (next->sent == end)
		{
			dlist_delete(&next->node);
			pfree(next);
		}
	}
	return connection->output_end >= OUTPUT_TARGET ? NGHTTP2_ERR_PAUSE : 0;
}

static int
on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8 *name, size_t name_size,
		  const uint8 *value, size_t value_size, uint8 flags, void *arg)
{
	GrpcCall *call = find_call(arg, frame->hd.stream_id);

	if (call != NULL)
		grpc_call_note_field(call, (const char *) name, (const char *) value);
	return 0;
}

static int
on_data(nghttp2_session *session, uint8 flags, int32 stream_id, const uint8 *data, size_t size,
		void *arg)
{
	GrpcCall *call = find_call(arg, stream_id);

	/* Only streams are held back, so that a slow reader stalls no other call. */
	nghttp2_session_consume_connection(session, size);
	if (call == NULL)
		return 0;
	call->moved = true;
	if (grpc_call_is_grpc(call))
		grpc_inbox_add(call, data, size);
	else
		grpc_stream_close(call);
	return 0;
}

static int
on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *arg)
{
	GrpcConnection *connection = arg;
	GrpcCall *call = find_call(connection, frame->hd.stream_id);

	connection->greeted = true;
	if (call != NULL && (frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA) &&
		(frame->hd.flags & NGHTTP2_FLAG_END_STREAM))
	{
		if (nghttp2_session_get_stream_local_close(session, call->stream_id) == 1)
			detach(call);
		else
			grpc_stream_close(call);
	}
	return 0;
}

static int
on_stream_closed(nghttp2_session *session, int32 stream_id, uint32 error, void *arg)
{
	GrpcCall *call = find_call(arg, stream_id);

	if (error == NGHTTP2_REFUSED_STREAM)
		((GrpcConnection *) arg)->retired = true;
	if (call != NULL)
	{
		detach(call);
		grpc_call_fail(call, GRPC_UNAVAILABLE, "The HTTP/2 stream was reset with %s",
					   nghttp2_http2_strerror(error));
	}
	return 0;
}

static void
destroy(GrpcConnection *connection, const NetFailure *failure)
{
	while (!dlist_is_empty(&connection->calls))
	{
		GrpcCall *call = dlist_head_element(GrpcCall, node, &connection->calls);

		call->failure_code = GRPC_UNAVAILABLE;
		call->failure = *failure;
		detach(call);
	}
	loop_remove(&connection->watch);
	nghttp2_session_del(connection->session);
	transfer_close(&connection->transfer);
	dlist_delete(&connection->node);
	pfree(connection->peer);
	pfree(connection);
}

static bool
has_bulk(GrpcConnection *connection)
{
	dlist_iter iter;

	dlist_foreach(iter, &connection->calls)
	{
		if (dlist_container(GrpcCall, node, iter.cur)->unsent > MAX_DATA_FRAME)
			return true;
	}
	return false;
}

/* Refills the output only when it is empty: TLS must be offered the same bytes until they go. */
static void
write_frames(GrpcConnection *connection)
{
	connection->watch.events = WL_SOCKET_READABLE;
	while (!connection->write_failed)
	{
		size_t written = 0;
		CURLcode result;

		if (connection->output_start == connection->output_end)
		{
			connection->output_start = connection->output_end = 0;
			connection->write_failed = nghttp2_session_send(connection->session) != 0;
			if (connection->output_end == 0)
				return;
		}
		result =
			curl_easy_send(connection->transfer.easy, connection->output + connection->output_start,
						   connection->output_end - connection->output_start, &written);
		if (result == CURLE_AGAIN)
		{
			connection->watch.events |= WL_SOCKET_WRITEABLE;
			return;
		}
		connection->write_failed |= result != CURLE_OK;
		connection->output_start += written;
	}
}

/* Returns false if the connection is lost. */
static bool
read_frames(GrpcConnection *connection)
{
	static uint8 input[READ_SIZE];
	size_t size;

	for (size_t total = 0; total < MAX_BYTES_PER_EVENT; total += size)
	{
		CURLcode result = curl_easy_recv(connection->transfer.easy, input, sizeof(input), &size);

		if (result == CURLE_AGAIN)
			return true;
		if (result != CURLE_OK || size == 0 ||
			nghttp2_session_mem_recv(connection->session, input, size) < 0)
			return false;
		connection->pinged = false;
		connection->watch.patience = 0;
	}

	/* The rest may be in OpenSSL's buffer, where polling the socket would not find it. */
	wake(connection);
	return true;
}

static void
lose(GrpcConnection *connection)
{
	static const NetFailure lost = {.detail = "The connection was lost"};
	static const NetFailure foreign = {
		.detail = "The connection ended before the peer spoke HTTP/2",
		.hint = "Check that the endpoint's port serves gRPC, and its scheme: https:// is TLS and "
				"http:// is plaintext.",
	};

	destroy(connection, connection->greeted ? &lost : &foreign);
}

/* Halfway through rivet.network_timeout the peer is pinged, and at the end given up. */
static bool
keep_alive(GrpcConnection *connection, bool silent)
{
	if (dlist_is_empty(&connection->calls))
	{
		connection->watch.patience = 0;
		return true;
	}
	if (silent && connection->watch.patience == 0)
	{
		if (connection->pinged)
			return false;
		nghttp2_submit_ping(connection->session, NGHTTP2_FLAG_NONE, NULL);
		connection->pinged = true;
	}
	if (connection->watch.patience == 0)
		connection->watch.patience = net_timeout / 2;
	return true;
}

static void
handle_connected(GrpcConnection *connection, int events)
{
	NetFailure silence = {0};

	if (!read_frames(connection))
		lose(connection);
	else if (!keep_alive(connection, events & WATCH_SILENT))
	{
		transfer_describe_silence(&silence, net_timeout);
		destroy(connection, &silence);
	}
	else
	{
		if (has_bulk(connection))
			transfer_cork(connection->watch.socket);
		write_frames(connection);
		transfer_uncork();
		if (!nghttp2_session_want_read(connection->session))
			lose(connection);
	}
}

static void
handle(void *arg, int events)
{
	GrpcConnection *connection = arg;
	Transfer *transfer = &connection->transfer;

	if (transfer->failed || (connection->retired && dlist_is_empty(&connection->calls)))
		destroy(connection, &transfer->failure);
	else if (transfer->done)
	{
		if (!connection->connected)
			curl_easy_getinfo(transfer->easy, CURLINFO_ACTIVESOCKET, &connection->watch.socket);
		connection->connected = true;
		handle_connected(connection, events);
	}
}

/* If libcurl offered h2 itself, it would also speak it. */
static CURLcode
prepare_tls(CURL *easy, void *tls, void *unused)
{
	static const unsigned char protocols[] = {2, 'h', '2'};

	SSL_CTX_set_read_ahead(tls, 1);
	SSL_CTX_set_default_read_buffer_len(tls, READ_SIZE);
	return SSL_CTX_set_alpn_protos(tls, protocols, sizeof(protocols)) == 0 ? CURLE_OK
																		   : CURLE_OUT_OF_MEMORY;
}

static bool
create_session(GrpcConnection *connection)
{
	static const nghttp2_settings_entry settings[] = {
		{NGHTTP2_SETTINGS_ENABLE_PUSH, 0},
		{NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, GRPC_WINDOW},
	};
	nghttp2_session_callbacks *callbacks = NULL;
	nghttp2_option *option = NULL;
	nghttp2_session *session = NULL;

	if (nghttp2_session_callbacks_new(&callbacks) == 0 && nghttp2_option_new(&option) == 0)
	{
		nghttp2_session_callbacks_set_send_callback(callbacks, on_send);
		nghttp2_session_callbacks_set_send_data_callback(callbacks, on_send_data);
		nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
		nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
		nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
		nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_closed);
		nghttp2_option_set_no_auto_window_update(option, 1);
#if NGHTTP2_VERSION_NUM >= 0x013200
		/* A server's error message may end in a space, which must not cost us its status. */
		nghttp2_option_set_no_rfc9113_leading_and_trailing_ws_validation(option, 1);
#endif
		if (nghttp2_session_client_new2(&session, callbacks, connection, option) == 0)
			connection->session = session;
	}
	nghttp2_option_del(option);
	nghttp2_session_callbacks_del(callbacks);
	return connection->session != NULL &&
		   nghttp2_submit_settings(session, NGHTTP2_FLAG_NONE, settings, lengthof(settings)) == 0 &&
		   nghttp2_session_set_local_window_size(session, NGHTTP2_FLAG_NONE, 0, 1 << 30) == 0;
}

static GrpcConnection *
open_connection(GrpcChannel *channel, const char *peer)
{
	GrpcConnection *connection = MemoryContextAlloc(TopMemoryContext, sizeof(GrpcConnection));
	CURL *easy;

	/* Retired until it is whole, so that an error below leaves nothing that takes calls. */
	memset(connection, 0, offsetof(GrpcConnection, output));
	connection->peer = MemoryContextStrdup(TopMemoryContext, peer);
	connection->retired = true;
	connection->watch = (Watch){.handle = handle, .arg = connection};
	dlist_init(&connection->calls);
	dlist_push_head(&channel->connections, &connection->node);
	loop_add(&connection->watch);
	if (!create_session(connection))
		ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"));

	transfer_open(&connection->transfer, channel->endpoint, "/", &connection->watch);
	easy = connection->transfer.easy;
	curl_easy_setopt(easy, CURLOPT_CONNECT_ONLY, 1L);
	curl_easy_setopt(easy, CURLOPT_HTTPPROXYTUNNEL, 1L);
	curl_easy_setopt(easy, CURLOPT_SSL_ENABLE_ALPN, 0L);
	if (curl_easy_setopt(easy, CURLOPT_SSL_CTX_FUNCTION, prepare_tls) != CURLE_OK)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("gRPC needs a libcurl that is built on OpenSSL"));
	transfer_start(&connection->transfer);
	connection->retired = false;
	return connection;
}

static bool
takes_calls(const GrpcConnection *connection)
{
	return !connection->retired && !connection->write_failed &&
		   nghttp2_session_check_request_allowed(connection->session);
}

static void
retire(GrpcConnection *connection)
{
	connection->retired = true;
	wake(connection);
}

static GrpcConnection *
unpark_or_open(GrpcChannel *channel)
{
	const Endpoint *endpoint = channel->endpoint;
	char *peer =
		psprintf("%s %s", endpoint->url, endpoint->ca_file != NULL ? endpoint->ca_file : "");
	dlist_iter iter;

	dlist_foreach(iter, &parked)
	{
		GrpcConnection *connection = dlist_container(GrpcConnection, node, iter.cur);

		if (!takes_calls(connection) || loop_now() - connection->parked_at > MAX_PARKED_MS)
			retire(connection);
		else if (strcmp(connection->peer, peer) == 0)
		{
			dlist_delete(&connection->node);
			dlist_push_head(&channel->connections, &connection->node);
			return connection;
		}
	}
	return open_connection(channel, peer);
}

static GrpcConnection *
usable_connection(GrpcChannel *channel)
{
	if (!dlist_is_empty(&channel->connections))
	{
		GrpcConnection *newest = dlist_head_element(GrpcConnection, node, &channel->connections);

		if (takes_calls(newest))
			return newest;
		retire(newest);
	}
	return unpark_or_open(channel);
}

/* Each header is "name: value". */
void
grpc_stream_open(GrpcCall *call, List *headers)
{
	nghttp2_nv *fields = palloc0(sizeof(nghttp2_nv) * list_length(headers));
	nghttp2_data_provider provider = {.read_callback = on_want_data};
	GrpcConnection *connection = usable_connection(call->channel);
	ListCell *cell;

	foreach(cell, headers)
	{
		nghttp2_nv *field = &fields[foreach_current_index(cell)];
		char *header = lfirst(cell);

		field->name = (uint8 *) header;
		field->namelen = strcspn(header, " ") - 1;
		field->value = field->name + field->namelen + 2;
		field->valuelen = strlen(header) - field->namelen - 2;
	}
	call->stream_id = nghttp2_submit_request(connection->session, NULL, fields,
											 list_length(headers), &provider, NULL);
	if (call->stream_id < 0)
		ereport(ERROR, errcode(ERRCODE_SYSTEM_ERROR),
				errmsg("could not start a call: %s", nghttp2_strerror(call->stream_id)));
	call->connection = connection;
	dlist_push_tail(&connection->calls, &call->node);
	wake(connection);
}

void
grpc_stream_resume(GrpcCall *call)
{
	nghttp2_session_resume_data(call->connection->session, call->stream_id);
	wake(call->connection);
}

/* Lets the server send so many more bytes. */
void
grpc_stream_consume(GrpcCall *call, size_t size)
{
	if (call->connection == NULL)
		return;
	nghttp2_session_consume_stream(call->connection->session, call->stream_id, size);
	if (nghttp2_session_want_write(call->connection->session))
		wake(call->connection);
}

void
grpc_stream_close(GrpcCall *call)
{
	if (call->connection == NULL)
		return;
	nghttp2_submit_rst_stream(call->connection->session, NGHTTP2_FLAG_NONE, call->stream_id,
							  NGHTTP2_CANCEL);
	detach(call);
}

/* The connection may be at fault, so the next call gets a new one. */
void
grpc_time_out(GrpcCall *call, int64 waited)
{
	if (call->connection == NULL)
		return;
	call->connection->retired = true;
	call->failure_code = GRPC_UNAVAILABLE;
	transfer_describe_silence(&call->failure, waited);
	grpc_stream_close(call);
}

/* A cancellation that has yet to be sent is better said by closing. */
static bool
is_quiet(GrpcConnection *connection)
{
	return connection->greeted && dlist_is_empty(&connection->calls) &&
		   connection->output_start == connection->output_end &&
		   !nghttp2_session_want_write(connection->session);
}

/* A server may count a finished stream against its limit until it has let go of it. */
static bool
is_worn(GrpcConnection *connection)
{
	uint32 streams = nghttp2_session_get_next_stream_id(connection->session) / 2;

	return streams >= nghttp2_session_get_remote_settings(connection->session,
														  NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS) /
						  2;
}

void
grpc_connections_close(GrpcChannel *channel)
{
	static const NetFailure closed = {.detail = "The channel was closed", .permanent = true};

	while (!dlist_is_empty(&channel->connections))
	{
		GrpcConnection *connection =
			dlist_head_element(GrpcConnection, node, &channel->connections);

		if (!is_quiet(connection) || !takes_calls(connection) || is_worn(connection))
		{
			destroy(connection, &closed);
			continue;
		}
		connection->parked_at = loop_now();
		dlist_delete(&connection->node);
		dlist_push_head(&parked, &connection->node);
	}
}
