exports_files(["run_pytest.py"])
