/*
 * module.c
 *		What happens when the library is loaded.
 */
#include "postgres.h"

#include "fmgr.h"
#include "miscadmin.h"
#include "utils/guc.h"

#include "job/drop_database.h"
#include "job/history.h"
#include "job/launcher.h"
#include "net/retry.h"
#include "job/watch.h"
#include "row/step.h"

PG_MODULE_MAGIC;

void _PG_init(void);

void
_PG_init(void)
{
	history_define_settings();
	net_define_settings();
	step_define_settings();
	watch_define_settings();
	if (process_shared_preload_libraries_in_progress)
	{
		launcher_register();
		drop_database_install_hook();
	}
	MarkGUCPrefixReserved("rivet");
}
