/* Trading a Google token for one of a service account, through the IAM Credentials API. */
#ifndef RIVET_NET_GOOGLE_IMPERSONATION_H
#define RIVET_NET_GOOGLE_IMPERSONATION_H

#include "net/json.h"

#define GOOGLE_IMPERSONATION_URL "service_account_impersonation_url"
#define GOOGLE_IMPERSONATION_OPTION "impersonate_service_account"

typedef struct GoogleImpersonation GoogleImpersonation;

/* From a credential file that has GOOGLE_IMPERSONATION_URL. */
extern GoogleImpersonation *google_impersonation_of_file(const json_t *file, const char *origin);

/* From a user mapping's options: a list of one, or NIL. */
extern List *google_impersonation_of_mapping(List *options);

/* Refuses the current user if it may not choose the URL. */
extern void google_impersonation_require_rights(const GoogleImpersonation *impersonation);

/* Replaces the token with the service account's. `early` and the result are TokenFetch's. */
extern bool google_impersonate(const GoogleImpersonation *impersonation, const Server *server,
							   bool early, Token *token);

/* The headers that charge a call's quota to a project, which may be NULL. */
extern List *google_quota_headers(const char *project);

#endif
