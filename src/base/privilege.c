/*
 * privilege.c
 *		Powers that only superusers have, and the roles that they name.
 *
 * Each is the EXECUTE right on a function that does nothing.  So it is given with GRANT, follows
 * role membership, stays within one database and survives a dump, and the extension need not
 * create roles, which would outlive it.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_proc.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/syscache.h"

#include "base/compat.h"
#include "base/privilege.h"

static const char *const marker_functions[] = {
	[PRIVILEGE_MACHINE_IDENTITY] = "use_machine_identity",
	[PRIVILEGE_ENDPOINTS] = "choose_endpoints",
};

void
privilege_require(Privilege privilege, const char *what)
{
	const char *marker = marker_functions[privilege];
	Oid function = GetSysCacheOid3(PROCNAMEARGSNSP, Anum_pg_proc_oid, CStringGetDatum(marker),
								   PointerGetDatum(buildoidvector(NULL, 0)),
								   ObjectIdGetDatum(get_namespace_oid("rivet", false)));

	if (object_aclcheck(ProcedureRelationId, function, GetUserId(), ACL_EXECUTE) != ACLCHECK_OK)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied to %s", what),
				errhint("A superuser can do this, or allow it with: GRANT EXECUTE ON FUNCTION "
						"rivet.%s() TO %s;",
						marker, quote_identifier(GetUserNameFromId(GetUserId(), false))),
				errhidestmt(true));
}
