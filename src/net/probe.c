#include "postgres.h"

#include "base/finding.h"
#include "net/grpc.h"
#include "net/http.h"
#include "net/probe.h"

typedef struct Probe
{
	const char *service;
	const Endpoint *endpoint;
	const char *path;
	TokenSource *tokens;
} Probe;

static void
ask_by_http(void *argument)
{
	const Probe *probe = argument;
	const HttpReply *reply = http_perform(&(HttpRequest){.service = probe->service,
														 .endpoint = probe->endpoint,
														 .method = "GET",
														 .path = probe->path});

	if (reply->status / 100 == 5)
		ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
				errmsg("%s at %s answered with status %d", probe->service,
					   probe->endpoint->authority, reply->status),
				errhint("Check again later."));
}

static void
ask_by_grpc(void *argument)
{
	const Probe *probe = argument;
	GrpcChannel *channel = grpc_channel_create(probe->service, probe->endpoint, NULL);
	GrpcCall *call = grpc_start(channel, &(GrpcMethod){.path = probe->path});
	GrpcStatus status;

	grpc_send(call, "", 0);
	grpc_close_send(call);
	if (grpc_receive(call) != NULL)
		return;
	status = grpc_end(call);
	if (status.code != GRPC_OK && status.code != GRPC_UNAUTHENTICATED &&
		status.code != GRPC_PERMISSION_DENIED && status.code != GRPC_INVALID_ARGUMENT &&
		status.code != GRPC_NOT_FOUND)
		grpc_raise(channel, &status,
				   psprintf("could not reach %s at %s", probe->service, probe->endpoint->authority),
				   "Check the server's endpoints.");
}

static bool
reaches(const Server *server, void (*ask)(void *), Probe probe)
{
	return finding_try_once(
		server->name, "reachability", ask, &probe,
		psprintf("%s answers at %s.", probe.service, probe.endpoint->authority));
}

bool
probe_http(const Server *server, const char *service, const Endpoint *endpoint, const char *path)
{
	return reaches(server, ask_by_http, (Probe){service, endpoint, path});
}

bool
probe_grpc(const Server *server, const char *service, const Endpoint *endpoint, const char *path)
{
	return reaches(server, ask_by_grpc, (Probe){service, endpoint, path});
}

static void
get_token(void *argument)
{
	const Probe *probe = argument;
	uint64 serial;

	if (probe->tokens != NULL)
		token_headers(probe->tokens, probe->endpoint, &serial);
}

bool
probe_credentials(const Server *server, TokenSource *tokens, const Endpoint *endpoint)
{
	return finding_try_once(server->name, "credentials", get_token,
							&(Probe){.endpoint = endpoint, .tokens = tokens},
							tokens != NULL ? "The user mapping gives a token."
										   : "The user mapping sends no credentials.");
}
