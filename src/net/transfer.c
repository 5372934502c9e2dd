/*
 * An error must never jump through libcurl, so nothing that it calls here can raise one.
 */
#include "postgres.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#include "storage/fd.h"
#include "storage/latch.h"
#include "utils/memutils.h"

#include "net/retry.h"
#include "net/transfer.h"

#define CONNECT_TIMEOUT 10000
#define MAX_IDLE_CONNECTIONS 32L

/* libcurl's wake-up pair, and a pair for a name lookup. */
#define UNSEEN_DESCRIPTORS 4

static CURLM *multi;
static Watch timer;
static curl_socket_t corked = CURL_SOCKET_BAD;

void
transfer_describe_silence(NetFailure *failure, int64 duration)
{
	snprintf(failure->detail, sizeof(failure->detail), "Timed out after %g s without an answer",
			 (double) duration / 1000);
	failure->hint = "Check the endpoint and the network. If the service is only slow, raise "
					"rivet.network_timeout.";
	failure->timed_out = true;
}

static void
describe_result(NetFailure *failure, CURLcode result)
{
	if (failure->detail[0] == '\0')
		strlcpy(failure->detail, curl_easy_strerror(result), sizeof(failure->detail));
	switch (result)
	{
		case CURLE_PEER_FAILED_VERIFICATION:
			failure->hint = "Check the endpoint's host name. If its certificate comes from a "
							"private authority, set the server's option ca_file.";
			failure->permanent = true;
			break;
		case CURLE_SSL_CACERT_BADFILE:
			failure->hint = "The server's option ca_file must name a PEM file that PostgreSQL's "
							"operating system user can read.";
			failure->permanent = true;
			break;
		case CURLE_SSL_CONNECT_ERROR:
			failure->hint = "If the service does not use TLS, start its endpoint with http://.";
			failure->permanent = strstr(failure->detail, "wrong version number") != NULL;
			break;
		case CURLE_UNSUPPORTED_PROTOCOL:
		case CURLE_URL_MALFORMAT:
			failure->hint = "Check the endpoint's scheme and port.";
			failure->permanent = true;
			break;
		default:
			failure->hint = "Check the endpoint, and that this machine can reach it.";
			break;
	}
}

static void
finish(Transfer *transfer, bool failed)
{
	transfer->done = true;
	transfer->failed = failed;
	transfer->owner->deadline = loop_now();
	loop_remove(&transfer->silence);
}

static void
drive(curl_socket_t socket, int action)
{
	sigset_t all;
	sigset_t saved;
	const CURLMsg *message;
	int count;

	/* A resolver thread inherits this mask, so PostgreSQL's handlers never run on it. */
	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, &saved);
	curl_multi_socket_action(multi, socket, action, &count);
	sigprocmask(SIG_SETMASK, &saved, NULL);

	while ((message = curl_multi_info_read(multi, &count)) != NULL)
	{
		char *transfer;

		curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &transfer);
		if (message->data.result != CURLE_OK)
			describe_result(&((Transfer *) transfer)->failure, message->data.result);
		finish((Transfer *) transfer, message->data.result != CURLE_OK);
	}
}

static void
set_cork(int is_corked)
{
#ifdef TCP_CORK
	setsockopt(corked, IPPROTO_TCP, TCP_CORK, &is_corked, sizeof(is_corked));
#endif
}

void
transfer_cork(curl_socket_t socket)
{
	corked = socket;
	set_cork(true);
}

void
transfer_uncork(void)
{
	if (corked != CURL_SOCKET_BAD)
		set_cork(false);
	corked = CURL_SOCKET_BAD;
}

static void
handle_socket(void *arg, int events)
{
	const Watch *watch = arg;

	if (events & WL_SOCKET_WRITEABLE)
		transfer_cork(watch->socket);
	drive(watch->socket, ((events & WL_SOCKET_READABLE) ? CURL_CSELECT_IN : 0) |
							 ((events & WL_SOCKET_WRITEABLE) ? CURL_CSELECT_OUT : 0));
	transfer_uncork();
}

static void
handle_timer(void *arg, int events)
{
	drive(CURL_SOCKET_TIMEOUT, 0);
}

static int64
patience(const Transfer *transfer)
{
	return transfer->requests > 0 ? net_timeout : Min(net_timeout, CONNECT_TIMEOUT);
}

static void
handle_silence(void *arg, int events)
{
	Transfer *transfer = arg;

	transfer_close(transfer);
	transfer_describe_silence(&transfer->failure, patience(transfer));
	finish(transfer, true);
}

static int
on_socket_change(CURL *easy, curl_socket_t socket, int wanted, void *unused, void *assigned)
{
	Watch *watch = assigned;

	if (wanted == CURL_POLL_REMOVE)
	{
		if (watch != NULL)
		{
			loop_remove(watch);
			pfree(watch);
		}
		return 0;
	}
	if (watch == NULL)
	{
		/* Without memory the socket goes unwatched, and its transfer times out. */
		watch = MemoryContextAllocExtended(TopMemoryContext, sizeof(Watch), MCXT_ALLOC_NO_OOM);
		if (watch == NULL)
			return 0;
		*watch = (Watch){.socket = socket, .handle = handle_socket, .arg = watch};
		loop_add(watch);
		curl_multi_assign(multi, socket, watch);
	}
	watch->events = ((wanted & CURL_POLL_IN) ? WL_SOCKET_READABLE : 0) |
					((wanted & CURL_POLL_OUT) ? WL_SOCKET_WRITEABLE : 0);
	return 0;
}

static int
on_timer_change(CURLM *handle, long timeout, void *unused)
{
	timer.deadline = timeout < 0 ? 0 : loop_now() + timeout;
	return 0;
}

static curl_socket_t
open_socket(void *unused, curlsocktype purpose, struct curl_sockaddr *address)
{
	curl_socket_t opened;

	if (!AcquireExternalFD())
		return CURL_SOCKET_BAD;
	opened = socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
	if (opened == CURL_SOCKET_BAD)
		ReleaseExternalFD();
	return opened;
}

static int
close_socket(void *unused, curl_socket_t socket)
{
	if (socket == corked)
		transfer_uncork();
	ReleaseExternalFD();
	return close(socket);
}

static int
on_connected(void *arg, char *remote_ip, char *local_ip, int remote_port, int local_port)
{
	Transfer *transfer = arg;

	transfer->requests++;
	transfer->silence.patience = patience(transfer);
	return CURL_PREREQFUNC_OK;
}

static int
on_progress(void *arg, curl_off_t to_receive, curl_off_t received, curl_off_t to_send,
			curl_off_t sent)
{
	Transfer *transfer = arg;

	if (received + sent != transfer->bytes_moved)
		transfer->silence.patience = patience(transfer);
	transfer->bytes_moved = received + sent;
	return 0;
}

/* On first use, and so never in the postmaster: libcurl does not survive a fork. */
static void
start_libcurl(void)
{
	if (curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK)
		multi = curl_multi_init();
	if (multi == NULL)
		ereport(ERROR, errcode(ERRCODE_SYSTEM_ERROR), errmsg("could not initialize libcurl"));
	for (int i = 0; i < UNSEEN_DESCRIPTORS; i++)
		ReserveExternalFD();
	curl_multi_setopt(multi, CURLMOPT_SOCKETFUNCTION, on_socket_change);
	curl_multi_setopt(multi, CURLMOPT_TIMERFUNCTION, on_timer_change);
	curl_multi_setopt(multi, CURLMOPT_MAXCONNECTS, MAX_IDLE_CONNECTIONS);
	timer.handle = handle_timer;
	loop_add(&timer);
}

static void
set_authorities(CURL *easy, const char *ca_file)
{
	if (ca_file != NULL)
	{
		curl_easy_setopt(easy, CURLOPT_CAINFO, ca_file);
		curl_easy_setopt(easy, CURLOPT_CAPATH, NULL);
	}
#if CURL_AT_LEAST_VERSION(7, 84, 0)
	else
	{
		char *directory = NULL;

		/* The directory is read on demand; the bundle would be parsed whole for each connection. */
		curl_easy_getinfo(easy, CURLINFO_CAPATH, &directory);
		if (directory != NULL)
			curl_easy_setopt(easy, CURLOPT_CAINFO, NULL);
	}
#endif
}

void
transfer_open(Transfer *transfer, const Endpoint *endpoint, const char *path, Watch *owner)
{
	char *url = psprintf("%s%s", endpoint->url, path);
	CURL *easy;

	if (multi == NULL)
		start_libcurl();
	easy = curl_easy_init();
	*transfer = (Transfer){.easy = easy, .owner = owner};
	if (easy == NULL || curl_easy_setopt(easy, CURLOPT_URL, url) != CURLE_OK)
		ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"));
	pfree(url);

	curl_easy_setopt(easy, CURLOPT_PRIVATE, transfer);
	curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, transfer->failure.detail);
	curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
	curl_easy_setopt(easy, CURLOPT_PATH_AS_IS, 1L);
	curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long) CURL_HTTP_VERSION_1_1);
	curl_easy_setopt(easy, CURLOPT_SSLVERSION, (long) CURL_SSLVERSION_TLSv1_2);
	curl_easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L);
	curl_easy_setopt(easy, CURLOPT_OPENSOCKETFUNCTION, open_socket);
	curl_easy_setopt(easy, CURLOPT_CLOSESOCKETFUNCTION, close_socket);
	curl_easy_setopt(easy, CURLOPT_PREREQFUNCTION, on_connected);
	curl_easy_setopt(easy, CURLOPT_PREREQDATA, transfer);
	curl_easy_setopt(easy, CURLOPT_XFERINFOFUNCTION, on_progress);
	curl_easy_setopt(easy, CURLOPT_XFERINFODATA, transfer);
	curl_easy_setopt(easy, CURLOPT_NOPROGRESS, 0L);
#if CURL_AT_LEAST_VERSION(7, 87, 0)
	/* Closing leaves a stuck name lookup to end by itself, instead of waiting for it. */
	curl_easy_setopt(easy, CURLOPT_QUICK_EXIT, 1L);
#endif
	if (endpoint->direct)
		curl_easy_setopt(easy, CURLOPT_PROXY, "");
	set_authorities(easy, endpoint->ca_file);
}

void
transfer_start(Transfer *transfer)
{
	CURLMcode result = curl_multi_add_handle(multi, transfer->easy);

	if (result != CURLM_OK)
		ereport(ERROR, errcode(ERRCODE_SYSTEM_ERROR),
				errmsg("could not start a request: %s", curl_multi_strerror(result)));
	transfer->silence =
		(Watch){.patience = patience(transfer), .handle = handle_silence, .arg = transfer};
	loop_add(&transfer->silence);
}

void
transfer_close(Transfer *transfer)
{
	if (transfer->easy == NULL)
		return;
	loop_remove(&transfer->silence);
	curl_multi_remove_handle(multi, transfer->easy);
	curl_easy_cleanup(transfer->easy);
	transfer->easy = NULL;
}
